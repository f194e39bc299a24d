// SPDX-License-Identifier: GPL-2.0

//! A set of ports.

use core::ops::RangeInclusive;
use kernel::prelude::*;

const PORTS: usize = 1 << u16::BITS;
const WORD_BITS: usize = usize::BITS as usize;

/// A set of ports, as a bitmap.
pub struct PortList(KVec<usize>);

impl PortList {
    pub fn empty() -> Result<Self> {
        Ok(Self(KVec::from_elem(
            0,
            PORTS / WORD_BITS,
            GFP_KERNEL_ACCOUNT,
        )?))
    }

    pub fn copy(&self) -> Result<Self> {
        let mut words = KVec::new();
        words.extend_from_slice(&self.0, GFP_KERNEL_ACCOUNT)?;
        Ok(Self(words))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn contains(&self, port: u16) -> bool {
        let port = usize::from(port);
        let word = self.0.get(port / WORD_BITS);
        word.is_some_and(|word| word >> (port % WORD_BITS) & 1 != 0)
    }

    pub fn insert(&mut self, ports: RangeInclusive<u16>) {
        let (first, last) = (usize::from(*ports.start()), usize::from(*ports.end()));
        let words = self.0.get_mut(first / WORD_BITS..=last / WORD_BITS);
        let from_first = usize::MAX << (first % WORD_BITS);
        let to_last = !(usize::MAX << 1 << (last % WORD_BITS));
        match words.unwrap_or_default() {
            [] => {}
            [only] => *only |= from_first & to_last,
            [head, middle @ .., tail] => {
                *head |= from_first;
                middle.fill(usize::MAX);
                *tail |= to_last;
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        (0..=u16::MAX).filter(|&port| self.contains(port))
    }
}
