// SPDX-License-Identifier: GPL-2.0

//! A list of ports as the text of a sysctl.

use super::{
    syntax::{self, BadList, Parser},
    text::List,
};
use crate::sys::probe::PortList;
use core::fmt;
use kernel::prelude::*;

impl List for PortList {
    type Parser = Parser;

    fn parser() -> Parser {
        Parser::new(true)
    }

    fn empty() -> Result<Self> {
        PortList::empty()
    }

    fn copy(&self) -> Result<Self> {
        PortList::copy(self)
    }

    fn is_empty(&self) -> bool {
        PortList::is_empty(self)
    }

    fn feed(&mut self, parser: &mut Parser, text: &[u8]) {
        parser.feed(text, &mut |ports| self.insert(ports));
    }

    fn finish(&mut self, parser: Parser) -> Result {
        let result = parser.finish(&mut |ports| self.insert(ports));
        result.map_err(|BadList| EINVAL)
    }

    fn write(&self, out: &mut impl fmt::Write) -> fmt::Result {
        syntax::write(out, self.iter())
    }
}
