// SPDX-License-Identifier: GPL-2.0

//! The last step of a return: the unread bytes move to the front of TCP's receive queue, so that
//! nothing of the connection is left in the module.

use super::ReturnStage;
use crate::{
    cdc::UrgentByte,
    core::connection::{receive::Source, Connection},
    sys::{
        errno::ECONNRESET,
        invariant,
        net::{Unread, UrgentMark},
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Release, Arc},
};

impl Connection {
    /// Gives TCP the unread bytes, and with them the connection. TCP has dropped `repeated` bytes of
    /// the stream. If memory is short this fails, and the program can still read. Sleeps.
    pub(super) fn hand_over_unread(self: &Arc<Self>, repeated: u32) -> Result {
        self.shut_down_reading();
        // No more bytes arrive, and the copy lock keeps the readers out.
        self.receiving.with(|| {
            let state = self.state.lock();
            let (flow, inbound) = (&state.flow, &state.flow.inbound);
            let is_broken = flow.is_broken();
            let len = if state.closing.is_released {
                0
            } else {
                inbound.unread()
            };
            let byte = match inbound.urgent() {
                UrgentByte::Waiting(byte) => Some(byte),
                UrgentByte::None | UrgentByte::Announced => None,
            };
            let before = inbound.before_mark().filter(|&it| it < len || is_broken);
            let uncounted = len.wrapping_add(inbound.skipped());
            drop(state);

            if is_broken {
                self.reset_tcp();
            }
            let unread = self.sock.charged(|| self.copy_unread(len))?;
            let mark = before.map(|before| UrgentMark { before, byte });
            self.sock.prepend_unread(unread, mark)?;
            self.sock.recount_received(uncounted, repeated);

            let state = &mut *self.state.lock();
            state.flow.inbound.forget_unread();
            state.queue.release(u32::MAX);
            state.closing.owns_error = false;
            self.return_stage.store(ReturnStage::Done as u32, Release);
            Ok(())
        })
    }

    /// Tells TCP if reading is over. Bytes that have reached it after a shutdown of both directions
    /// reset the stream, as later ones will. Sleeps.
    fn shut_down_reading(self: &Arc<Self>) {
        let state = self.state.lock();
        let ((read, write), has_ended) = (state.flow.shutdown(), state.flow.peer_ended());
        let resets = read && write && !state.flow.is_broken();
        drop(state);
        if read || has_ended {
            self.sock.shut_down(true, false);
        }
        if resets && self.sock.peek_arrived(&mut []).unread != 0 {
            self.update(|state, effects| self.fail(state, effects, Some(ECONNRESET)));
        }
    }

    /// Resets TCP under a broken stream, and drops what it has received. The program's pending error
    /// stays the stream's. Sleeps.
    fn reset_tcp(&self) {
        self.sock.abort_keeping_error();
        self.sock.discard_in_band(u32::MAX);
        if !self.state.lock().flow.peer_ended() {
            self.sock.forget_fin();
        }
    }

    /// Copies the `len` unread bytes, the urgent one among them. Sleeps.
    fn copy_unread(&self, len: u32) -> Result<Unread> {
        let mut unread = Unread::with_len(len)?;
        while unread.filled() < len {
            let ahead = unread.filled();
            let state = self.state.lock();
            let left = invariant::sub(len, ahead);
            let reading = state.flow.inbound.reading(ahead, left, || true);
            let (source, _) = state.find_source(&reading, ahead)?;
            drop(state);
            match source {
                Source::Pages(pages, pieces) => {
                    for (offset, len) in pieces {
                        unread.add(&pages, offset, len)?;
                    }
                }
                Source::Byte(byte) => unread.add_byte(byte)?,
                Source::Nowhere => {}
            }
            if !invariant::holds(unread.filled() != ahead) {
                return Err(ERANGE);
            }
        }
        Ok(unread)
    }
}
