// SPDX-License-Identifier: GPL-2.0

//! The chunk chain: its bytes, the pages that it keeps, and who pays for them.

mod support;

use smc_protocol::{
    budget::{self, Account},
    core::chunks::{Chunk, Chunks, LARGE_CHUNK, STREAM_CHUNK},
    page::PAGE_SIZE,
    prelude::{ENOMEM, ERANGE},
    sys::{self, memory::Cgroup, PageBuffer},
};
use std::collections::VecDeque;
use support::Random;

const PAGE: u32 = PAGE_SIZE as u32;
const READER: Cgroup = Cgroup(1);
const WRITER: Cgroup = Cgroup(2);

/// A chain, and the model of it: a plain queue of the same bytes.
#[derive(Default)]
struct Queue {
    chunks: Chunks,
    model: VecDeque<u8>,
    written: u32,
}

impl Queue {
    /// Returns the stream's next bytes. They don't repeat at any multiple of a chunk's size.
    fn next_bytes(&self, len: u32) -> Vec<u8> {
        let byte = |index: u32| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8;
        (self.written..self.written + len).map(byte).collect()
    }

    fn record(&mut self, bytes: &[u8]) {
        self.model.extend(bytes);
        self.written += bytes.len() as u32;
    }

    /// Adds a new chunk for `size` bytes, with up to `len` bytes in it.
    fn push(&mut self, size: u32, len: u32, payer: Cgroup) {
        let mut buffer = Chunk::buffer_for(size).unwrap();
        let len = len.min(buffer.capacity());
        let bytes = self.next_bytes(len);
        buffer.append(&bytes).unwrap();
        self.chunks
            .push(Chunk::new(buffer, payer, Account).unwrap());
        self.record(&bytes);
    }

    fn push_large(&mut self, count: u32) {
        for _ in 0..count {
            self.push(LARGE_CHUNK, LARGE_CHUNK, READER);
        }
    }

    fn append(&mut self, len: u32) -> bool {
        let bytes = self.next_bytes(len);
        let copy = |buffer: &mut PageBuffer| buffer.append(&bytes).is_ok();
        let is_added = self.chunks.append(len, copy);
        if is_added {
            self.record(&bytes);
        }
        is_added
    }

    /// Appends with a copy that fails, as one does at a page fault.
    fn append_with_fault(&mut self, len: u32) -> bool {
        self.chunks.append(len, |_| false)
    }

    fn lend(&mut self, wanted: u32) -> Option<PageBuffer> {
        self.chunks.lend_tail(wanted)
    }

    /// Copies `len` bytes into the lent chunk, and returns it with the first `taken` of them.
    fn end_loan(&mut self, mut loan: PageBuffer, len: u32, taken: u32) {
        let bytes = self.next_bytes(len);
        loan.append(&bytes).unwrap();
        self.chunks.return_tail(&loan, taken);
        self.record(&bytes[..taken as usize]);
    }

    fn repay(&mut self, payer: Cgroup, size: u32) -> bool {
        self.chunks
            .repay(payer, PageBuffer::with_capacity(size).unwrap())
    }

    fn release(&mut self, len: u32, may_keep: bool) {
        self.chunks.release_and_keep(len, may_keep);
        self.model.drain(..self.model.len().min(len as usize));
    }

    fn clear(&mut self) {
        self.chunks.clear();
        self.model.clear();
    }

    /// Checks one piece against the model, and returns its length.
    fn check_piece(&self, skipped: u32, most: u32) -> u32 {
        let (pages, offset, len) = self.chunks.piece(skipped, most).unwrap();
        assert!((1..=most).contains(&len));
        let mut bytes = vec![0; len as usize];
        pages.read_into(offset, &mut bytes).unwrap();
        let expected = self.model.range(skipped as usize..(skipped + len) as usize);
        assert!(bytes.iter().eq(expected), "the bytes after {skipped}");
        len
    }

    fn check_len(&self) {
        let len = self.chunks.len();
        assert_eq!(len as usize, self.model.len());
        assert_eq!(self.chunks.piece(len, 1).err(), Some(ERANGE));
    }

    fn check(&self) {
        self.check_len();
        let mut skipped = 0;
        while skipped < self.chunks.len() {
            skipped += self.check_piece(skipped, u32::MAX);
        }
    }
}

/// Asserts that `bytes` of pages exist, and that the budget counts just those.
#[track_caller]
fn assert_memory(bytes: u32) {
    assert_eq!((sys::allocated(), budget::reserved()), (bytes, bytes));
}

#[test]
fn a_new_chain_has_no_bytes_and_no_room() {
    let mut queue = Queue::default();
    assert!(!queue.append(1));
    assert!(queue.lend(1).is_none());
    assert_eq!(queue.chunks.tail_room(), 0);
    assert_eq!(queue.chunks.first_unpaid(READER), None);
    queue.release(1, true);
    queue.check();
    assert_memory(0);
}

#[test]
fn a_chunk_is_smaller_than_asked_if_memory_is_fragmented() {
    let size_for = |len| {
        let mut queue = Queue::default();
        queue.push(len, 0, READER);
        queue.chunks.tail_room()
    };
    assert_eq!(size_for(0), PAGE);
    assert_eq!(size_for(PAGE + 1), 2 * PAGE);
    assert_eq!(size_for(LARGE_CHUNK), LARGE_CHUNK);
    assert_eq!(size_for(u32::MAX), STREAM_CHUNK);
    sys::set_largest_free_block(LARGE_CHUNK);
    assert_eq!(size_for(STREAM_CHUNK), LARGE_CHUNK);
    sys::set_largest_free_block(2 * PAGE);
    assert_eq!(size_for(LARGE_CHUNK), PAGE);
    sys::set_largest_free_block(0);
    assert_eq!(Chunk::buffer_for(1).err(), Some(ENOMEM));
}

#[test]
fn append_takes_all_of_its_bytes_or_none() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, READER);
    assert!(!queue.append(PAGE - 99));
    assert!(!queue.append_with_fault(10));
    assert!(!queue.append_with_fault(u32::MAX));
    assert_eq!(queue.chunks.tail_room(), PAGE - 100);
    assert!(queue.append(PAGE - 100));
    assert!(!queue.append(1));
    queue.check();
}

#[test]
fn a_piece_ends_with_its_chunk() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, READER);
    queue.push(PAGE, 50, READER);
    queue.release(30, false);
    assert_eq!(queue.check_piece(0, 1000), 70);
    assert_eq!(queue.check_piece(69, 1000), 1);
    assert_eq!(queue.check_piece(70, 1000), 50);
    assert_eq!(queue.check_piece(70, 7), 7);
    assert_eq!(queue.chunks.piece(u32::MAX, 1).err(), Some(ERANGE));
}

#[test]
fn a_chunk_is_freed_with_its_last_byte() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, READER);
    queue.push(PAGE, 50, READER);
    queue.release(99, false);
    assert_memory(2 * PAGE);
    queue.release(1, false);
    assert_memory(PAGE);
    queue.release(u32::MAX, false);
    assert_memory(0);
    queue.check();
}

#[test]
fn a_spare_page_is_reused_from_its_start_until_it_is_given_up() {
    let mut queue = Queue::default();
    queue.chunks.keep_spare();
    queue.push(PAGE, 100, READER);
    queue.release(100, false);
    assert_memory(PAGE);
    assert!(queue.append(PAGE));
    queue.check();
    queue.release(PAGE, false);
    queue.chunks.give_up_spare();
    assert_memory(0);
}

#[test]
fn giving_up_the_spare_keeps_a_page_that_has_bytes() {
    let mut queue = Queue::default();
    queue.chunks.keep_spare();
    queue.push(PAGE, 100, READER);
    queue.chunks.give_up_spare();
    queue.check();
    queue.release(100, false);
    assert_memory(0);
}

#[test]
fn only_a_single_page_is_a_spare() {
    let mut queue = Queue::default();
    queue.chunks.keep_spare();
    queue.push(2 * PAGE, 100, READER);
    queue.release(100, false);
    assert_memory(0);
}

#[test]
fn a_large_write_replaces_the_spare() {
    let mut queue = Queue::default();
    queue.chunks.keep_spare();
    queue.push(PAGE, 1, READER);
    queue.release(1, false);
    assert!(queue.lend(PAGE + 1).is_none());
    queue.push_large(1);
    assert_memory(LARGE_CHUNK);
    queue.check();
}

#[test]
fn a_lent_tail_stays_while_the_reader_empties_it() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, READER);
    let loan = queue.lend(LARGE_CHUNK).unwrap();
    assert_eq!(loan.room(), PAGE - 100);
    queue.release(100, false);
    queue.chunks.give_up_spare();
    queue.end_loan(loan, 20, 20);
    queue.check();
    assert_memory(PAGE);
}

#[test]
fn a_tail_that_comes_back_empty_is_freed() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, READER);
    let loan = queue.lend(1).unwrap();
    queue.clear();
    assert_memory(PAGE);
    queue.end_loan(loan, 20, 0);
    queue.check();
    assert_memory(0);
}

#[test]
fn a_full_tail_is_not_lent() {
    let mut queue = Queue::default();
    queue.push(PAGE, PAGE, READER);
    assert!(queue.lend(1).is_none());
}

#[test]
fn only_a_chain_that_may_keeps_spent_chunks() {
    for (chunks, keeps) in [(1, true), (4, false), (4, true)] {
        let mut queue = Queue::default();
        queue.push_large(chunks);
        queue.release(u32::MAX, keeps);
        assert_eq!(queue.chunks.has_spent(), keeps);
        assert_memory(if keeps { chunks * LARGE_CHUNK } else { 0 });
    }
}

#[test]
fn a_chain_that_keeps_its_chunks_fills_the_same_pages_again() {
    let mut queue = Queue::default();
    queue.push(2 * PAGE, PAGE + 1, WRITER);
    for _ in 0..3 {
        queue.release(u32::MAX, true);
        assert_memory(2 * PAGE);
        let loan = queue.lend(PAGE + 1).unwrap();
        queue.end_loan(loan, PAGE + 1, PAGE + 1);
        queue.check();
    }
    queue.clear();
    assert_memory(0);
}

#[test]
fn spent_chunks_are_reused_until_they_are_taken() {
    let mut queue = Queue::default();
    queue.push_large(4);
    queue.release(u32::MAX, true);
    assert_memory(4 * LARGE_CHUNK);

    let loan = queue.lend(1).unwrap();
    assert_eq!(loan.room(), LARGE_CHUNK);
    queue.end_loan(loan, 500, 500);
    assert_memory(4 * LARGE_CHUNK);
    drop(queue.chunks.take_spent());
    assert_memory(LARGE_CHUNK);
    queue.check();
}

#[test]
fn repaying_moves_one_chunk_at_a_time() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, WRITER);
    queue.push(PAGE, 200, READER);
    queue.push(2 * PAGE, PAGE + 1, WRITER);
    queue.release(40, false);
    assert_eq!(queue.chunks.first_unpaid(READER), Some((0, 0, PAGE)));
    assert!(queue.repay(READER, PAGE));
    assert_eq!(queue.chunks.first_unpaid(READER), Some((2, 260, 2 * PAGE)));
    assert!(!queue.repay(READER, PAGE), "the pages are too small");
    assert!(queue.repay(READER, 2 * PAGE));
    assert_eq!(queue.chunks.first_unpaid(READER), None);
    assert!(!queue.repay(READER, PAGE), "nothing is unpaid");
    queue.check();
    assert_memory(4 * PAGE);
}

#[test]
fn nothing_is_repaid_while_the_tail_is_lent() {
    let mut queue = Queue::default();
    queue.push(PAGE, 100, WRITER);
    let loan = queue.lend(1).unwrap();
    assert!(!queue.repay(READER, PAGE));
    queue.end_loan(loan, 1, 1);
    assert!(queue.repay(READER, PAGE));
    queue.check();
}

/// Returns a length that is often at, or next to, the size of a chunk.
fn random_len(random: &mut Random) -> u32 {
    let len = match random.below(4) {
        0 => random.below(200),
        1 => random.below(2 * LARGE_CHUNK as usize),
        _ => (PAGE_SIZE << random.below(4)) + random.below(3) - 2,
    };
    len as u32 + 1
}

/// Does what a writer does. There is one writer at a time, so a loan must end before all else.
fn write(queue: &mut Queue, loan: &mut Option<PageBuffer>, random: &mut Random) {
    let len = random_len(random);
    if let Some(loan) = loan.take() {
        let len = len.min(loan.room());
        let taken = if random.below(8) == 0 { 0 } else { len };
        return queue.end_loan(loan, len, taken);
    }
    match random.below(8) {
        0 => assert!(!queue.append_with_fault(len)),
        1 | 2 => {
            let fits = len <= queue.chunks.tail_room();
            assert_eq!(queue.append(len), fits);
        }
        _ => {
            *loan = queue.lend(len);
            if loan.is_none() {
                let size = len.max(queue.chunks.len());
                queue.push(size, len, [READER, WRITER][random.below(2)]);
            }
        }
    }
}

/// Does what the connection's work item does.
fn maintain(queue: &mut Queue, is_lent: bool, random: &mut Random) {
    match random.below(20) {
        0 => queue.clear(),
        1 | 2 => drop(queue.chunks.take_spent()),
        3..=6 => queue.chunks.give_up_spare(),
        7..=12 => queue.chunks.keep_spare(),
        _ => {
            if let Some((_, before, size)) = queue.chunks.first_unpaid(READER) {
                assert!(before <= queue.chunks.len());
                assert_eq!(queue.repay(READER, size), !is_lent);
            }
        }
    }
}

#[test]
fn random_operations_agree_with_a_plain_queue() {
    let mut steps_with_spent_chunks = 0;
    for seed in 0..100 {
        println!("seed {seed}");
        let mut random = Random(seed);
        let mut queue = Queue::default();
        let mut loan = None;
        // Some seeds have a slow reader and so a long chain, and others empty it often.
        let reads = 1 + seed as usize % 6;
        for _ in 0..400 {
            match random.below(12) {
                0 => maintain(&mut queue, loan.is_some(), &mut random),
                choice if choice <= reads => {
                    queue.release(random_len(&mut random), random.below(4) != 0);
                }
                _ => write(&mut queue, &mut loan, &mut random),
            }

            queue.check_len();
            let len = queue.chunks.len();
            if len != 0 {
                queue.check_piece(0, random_len(&mut random));
                queue.check_piece(random.below(len as usize) as u32, 64);
            } else if loan.is_none() && !queue.chunks.has_spent() {
                assert!(sys::allocated() <= PAGE, "more than a spare is kept");
            }
            assert_eq!(sys::allocated(), budget::reserved());
            steps_with_spent_chunks += u32::from(queue.chunks.has_spent());
        }
        queue.check();
        if let Some(loan) = loan {
            queue.end_loan(loan, 0, 0);
        }
        queue.clear();
        assert_memory(0);
    }
    assert!(steps_with_spent_chunks > 1000);
}

#[test]
fn a_chunk_that_a_pipe_refers_to_is_not_filled_again() {
    for size in [PAGE, LARGE_CHUNK] {
        let mut queue = Queue::default();
        queue.push(size, 100, READER);
        queue.chunks.keep_spare();
        queue.chunks.note_splice();
        let in_pipe = queue.chunks.piece(0, 100).unwrap().0.clone();
        queue.chunks.release_and_keep(100, true);
        assert_eq!(queue.chunks.tail_room(), 0);
        assert!(queue.chunks.lend_tail(100).is_none());
        drop(in_pipe);
        assert_eq!(queue.chunks.lend_tail(100).unwrap().room(), size);
    }
}
