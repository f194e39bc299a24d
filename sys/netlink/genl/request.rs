// SPDX-License-Identifier: GPL-2.0

//! A generic netlink request's attributes and origin.

use crate::sys::{net::Net, raw, until_nul};
use core::marker::PhantomData;
use kernel::prelude::*;

/// The request that a handler answers.
///
/// # Invariants
///
/// `info` is valid for `'a`. If it has attributes, they are numbered up to `last_attribute`.
pub struct Request<'a> {
    info: *const raw::genl_info,
    last_attribute: u32,
    call: PhantomData<&'a ()>,
}

impl Request<'_> {
    /// # Safety
    ///
    /// The arguments meet the invariant.
    pub(super) unsafe fn new(info: *const raw::genl_info, last_attribute: u32) -> Self {
        Self {
            info,
            last_attribute,
            call: PhantomData,
        }
    }

    /// Returns the caller's network namespace.
    pub fn net(&self) -> &Net {
        // SAFETY: By the invariant, `info` is valid.
        let net = unsafe { raw::rs_genl_info_net(self.info) };
        // SAFETY: The caller's socket keeps its namespace for as long as the request lasts.
        unsafe { Net::from_raw(net) }
    }

    pub fn is_dump(&self) -> bool {
        // SAFETY: By the invariant `info` is valid, and so points to its request's header.
        let flags = unsafe { (*raw::rs_genl_request(self.info)).nlmsg_flags };
        u32::from(flags) & raw::NLM_F_DUMP == raw::NLM_F_DUMP
    }

    /// Returns an attribute's payload, if the request has that attribute.
    pub fn bytes(&self, attribute: u32) -> Option<&[u8]> {
        if attribute > self.last_attribute {
            return None;
        }
        // SAFETY: By the invariant, `info` is valid and its table has this index.
        let found = unsafe { raw::rs_genl_attribute(self.info, attribute) };
        if found.is_null() {
            return None;
        }
        // SAFETY: `found` is an attribute in the request, and both helpers only read its header.
        let (data, len) = unsafe { (raw::rs_nla_data(found), raw::rs_nla_len(found)) };
        // SAFETY: Netlink has checked the attribute's length, and nobody changes the request.
        Some(unsafe { core::slice::from_raw_parts(data.cast(), len.into()) })
    }

    /// Returns a string attribute, without its NUL.
    pub fn text(&self, attribute: u32) -> Option<&[u8]> {
        self.bytes(attribute).map(until_nul)
    }

    /// Returns a number attribute, which is in the host's byte order.
    pub fn number<T: FromBytes>(&self, attribute: u32) -> Option<T> {
        let (number, _) = T::read_from_prefix(self.bytes(attribute)?).ok()?;
        Some(number)
    }

    /// Returns `error`, and tells a caller that asks for extended acknowledgements why.
    pub fn refuse(&self, why: &'static CStr, error: Error) -> Error {
        // SAFETY: `info` is valid. The module, and so `why`, stays until the acknowledgement has
        // been sent.
        unsafe { raw::rs_genl_set_err_msg(self.info, why.as_char_ptr()) };
        error
    }
}
