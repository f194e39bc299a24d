// SPDX-License-Identifier: GPL-2.0

//! The bytes that decide a run. They come from a fuzzer, or from a seed.

use std::fmt::Arguments;
use std::sync::LazyLock;

/// A source of choices. Past the end of its bytes, every choice is the first.
pub struct Input<'a> {
    bytes: &'a [u8],
    /// The cases that the run has come across.
    pub seen: Vec<&'static str>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let seen = vec![];
        Input { bytes, seen }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Takes `count` bytes, or fewer at the end of the input.
    pub fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.bytes.split_at(count.min(self.bytes.len()));
        self.bytes = rest;
        taken
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, taken) = ([0; N], self.take(N));
        array[..taken.len()].copy_from_slice(taken);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_be_bytes(self.array())
    }

    /// Returns a number below `bound`, which is at most 65,536.
    pub fn below(&mut self, bound: usize) -> usize {
        match bound {
            ..=256 => usize::from(self.byte()) % bound,
            _ => usize::from(self.u16()) % bound,
        }
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Overwrites a few of `bytes`.
    pub fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(4) {
            bytes[self.below(bytes.len())] = self.byte();
        }
    }

    /// Prints a step, if `TRACE` is set.
    pub fn trace(&self, step: Arguments) {
        static IS_TRACED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACE").is_some());
        if *IS_TRACED {
            eprintln!("{step}");
        }
    }

    pub fn note(&mut self, case: &'static str) {
        self.seen.push(case);
    }

    pub fn note_if(&mut self, condition: bool, case: &'static str) {
        if condition {
            self.note(case);
        }
    }
}
