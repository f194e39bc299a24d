// SPDX-License-Identifier: GPL-2.0

//! Generic netlink families.

mod request;

pub use super::netlink::{Message, Replies};
pub use request::Request;

use super::{blank, errno::EOPNOTSUPP, netlink::Envelope, raw};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

pub trait Family {
    const NAME: &'static CStr;
    const VERSION: u32;
    const COMMANDS: &'static [Command];
    /// Whether unknown attributes are ignored, as in families older than strict validation.
    const LENIENT: bool = false;
}

/// Runs in process context, once for a request.
pub type Handler = fn(&Request<'_>, &mut Replies) -> Result;

/// What the kernel checks an attribute to be, before a handler sees it.
#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    U8,
    /// At most this many characters, with or without a final NUL.
    Text(u16),
    /// The same, with one.
    Name(u16),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Single,
    Dump,
    /// A dump, or a plain request that is answered like one.
    List,
}

#[derive(Clone, Copy)]
pub struct Command {
    number: u32,
    handler: Handler,
    form: Form,
    permission: u32,
    attributes: &'static [(u32, Kind)],
}

impl Command {
    /// A plain request that anyone may make.
    pub const fn get(number: u32, handler: Handler) -> Self {
        Self {
            number,
            handler,
            form: Form::Single,
            permission: 0,
            attributes: &[],
        }
    }

    /// A plain request that needs `CAP_NET_ADMIN` on the host.
    pub const fn change(number: u32, handler: Handler) -> Self {
        Self {
            permission: raw::GENL_ADMIN_PERM,
            ..Self::get(number, handler)
        }
    }

    /// A dump that anyone may ask for.
    pub const fn dump(number: u32, handler: Handler) -> Self {
        Self {
            form: Form::Dump,
            ..Self::get(number, handler)
        }
    }

    /// The same, but a plain request gets a list too.
    pub const fn list(number: u32, handler: Handler) -> Self {
        Self {
            form: Form::List,
            ..Self::get(number, handler)
        }
    }

    pub const fn taking(self, attributes: &'static [(u32, Kind)]) -> Self {
        Self { attributes, ..self }
    }

    fn last_attribute(&self) -> u32 {
        let numbers = self.attributes.iter().map(|(number, _)| *number);
        numbers.max().unwrap_or(0)
    }

    fn policy(&self) -> Result<KVec<raw::nla_policy>> {
        let mut policy = KVec::new();
        for number in 0..=self.last_attribute() {
            let attribute = self.attributes.iter().find(|(other, _)| *other == number);
            let (kind, len) = match attribute.map(|(_, kind)| *kind) {
                None => (raw::NLA_UNSPEC, 0),
                Some(Kind::Flag) => (raw::NLA_FLAG, 0),
                Some(Kind::U8) => (raw::NLA_U8, 0),
                Some(Kind::Text(most)) => (raw::NLA_STRING, most),
                Some(Kind::Name(most)) => (raw::NLA_NUL_STRING, most),
            };
            // SAFETY: The structure is integers, pointers and optional functions.
            let mut rule: raw::nla_policy = unsafe { blank() };
            (rule.type_, rule.len) = (u8::try_from(kind)?, len);
            policy.push(rule, GFP_KERNEL)?;
        }
        Ok(policy)
    }

    fn operation<F: Family>(&self, policy: &[raw::nla_policy]) -> Result<raw::genl_ops> {
        // SAFETY: The structure is integers, pointers and optional functions.
        let mut operation: raw::genl_ops = unsafe { blank() };
        (operation.cmd, operation.flags) = (self.number.try_into()?, self.permission.try_into()?);
        (operation.policy, operation.maxattr) = (policy.as_ptr(), self.last_attribute());
        if F::LENIENT {
            operation.validate =
                (raw::GENL_DONT_VALIDATE_STRICT | raw::GENL_DONT_VALIDATE_DUMP).try_into()?;
        }
        if self.form != Form::Dump {
            operation.doit = Some(answer::<F>);
        }
        if self.form != Form::Single {
            operation.start = Some(start_dump::<F>);
            operation.dumpit = Some(continue_dump);
            operation.done = Some(end_dump);
        }
        Ok(operation)
    }
}

struct Tables {
    family: raw::genl_family,
    operations: KVec<raw::genl_ops>,
    _policies: KVec<KVec<raw::nla_policy>>,
}

/// Dropping it sleeps.
///
/// # Invariants
///
/// The pointer is a leaked box whose family is registered.
pub struct Registration(*mut Tables);

// SAFETY: The tables are only touched by the netlink core and by `drop`.
unsafe impl Send for Registration {}
// SAFETY: As above.
unsafe impl Sync for Registration {}

impl Registration {
    /// `EEXIST` means that another module has the name.
    pub fn new<F: Family>(module: &'static ThisModule) -> Result<Self> {
        let (mut operations, mut policies) = (KVec::new(), KVec::new());
        for command in F::COMMANDS {
            let policy = command.policy()?;
            operations.push(command.operation::<F>(&policy)?, GFP_KERNEL)?;
            policies.push(policy, GFP_KERNEL)?;
        }
        let tables = Tables {
            // SAFETY: The structure is integers, pointers and optional functions.
            family: unsafe { blank() },
            operations,
            _policies: policies,
        };
        let mut tables = KBox::new(tables, GFP_KERNEL)?;
        let Tables {
            family, operations, ..
        } = &mut *tables;
        family.name = super::padded(F::NAME.to_bytes());
        (family.version, family.module) = (F::VERSION, module.as_ptr().cast());
        (family.ops, family.n_ops) = (operations.as_ptr(), u8::try_from(operations.len())?);
        // Existing programs leave the header's reserved field unset.
        family.resv_start_op = u8::MAX;
        family.set_netnsok(1);

        let tables = KBox::into_raw(tables);
        // SAFETY: The tables stay where they are until the family has been unregistered.
        unsafe {
            to_result(raw::genl_register_family(&raw mut (*tables).family))
                .inspect_err(|_| drop(KBox::from_raw(tables)))?;
        }
        Ok(Self(tables))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: The invariant; nothing uses the tables once the family is unregistered.
        unsafe {
            raw::genl_unregister_family(&raw const (*self.0).family);
            drop(KBox::from_raw(self.0));
        }
    }
}

/// # Safety
///
/// `info` describes a request to `F`, and is valid during the call.
unsafe fn handle<F: Family>(info: *const raw::genl_info) -> Result<(Form, Replies)> {
    // SAFETY: The caller's promise.
    let number = unsafe { raw::rs_genl_command(info) };
    let is_asked = |command: &&Command| command.number == number.into();
    let command = F::COMMANDS.iter().find(is_asked).ok_or(EOPNOTSUPP)?;
    let mut replies = Replies::new([number, F::VERSION.try_into()?, 0, 0]);
    // SAFETY: The caller's promise; the request was parsed with this command's policy.
    let request = unsafe { Request::new(info, command.last_attribute()) };
    (command.handler)(&request, &mut replies)?;
    Ok((command.form, replies))
}

/// # Safety
///
/// `info` describes a plain request to `F`.
unsafe extern "C" fn answer<F: Family>(_: *mut raw::sk_buff, info: *mut raw::genl_info) -> c_int {
    // SAFETY: The caller's promise. Each buffer is ours until it is freed or sent.
    from_result(|| unsafe {
        let (form, mut replies) = handle::<F>(info)?;
        let (request, mut owes_end) = (*raw::rs_genl_request(info), form == Form::List);
        let to = Envelope {
            port: raw::rs_genl_port(info),
            sequence: request.nlmsg_seq,
            kind: request.nlmsg_type,
            flags: if owes_end { raw::NLM_F_MULTI } else { 0 },
        };
        while owes_end || !replies.are_sent() {
            let skb = raw::rs_nlmsg_new();
            if skb.is_null() {
                return Err(ENOMEM);
            }
            if replies.send(skb, to).is_ok() && owes_end {
                let kind = raw::NLMSG_DONE as u16;
                owes_end = Envelope { kind, ..to }.put(skb, &[]).is_err();
            }
            if raw::rs_nlmsg_is_empty(skb) {
                raw::rs_nlmsg_free(skb);
                return Err(EMSGSIZE);
            }
            to_result(raw::rs_genl_reply(skb, info))?;
        }
        Ok(0)
    })
}

/// # Safety
///
/// `dump` is a new dump of `F`. If this succeeds, `end_dump` follows.
unsafe extern "C" fn start_dump<F: Family>(dump: *mut raw::netlink_callback) -> c_int {
    // SAFETY: The caller's promise; the dump's state is ours to use.
    from_result(|| unsafe {
        let (_, replies) = handle::<F>(raw::rs_genl_info_of(dump))?;
        *raw::rs_dump_state(dump) = KBox::into_raw(KBox::new(replies, GFP_KERNEL)?).cast();
        Ok(0)
    })
}

/// # Safety
///
/// `start_dump` has succeeded for `dump`, and `skb` is its next buffer.
unsafe extern "C" fn continue_dump(
    skb: *mut raw::sk_buff,
    dump: *mut raw::netlink_callback,
) -> c_int {
    // SAFETY: The state is the box that `start_dump` left, and calls on one dump don't overlap.
    from_result(|| unsafe {
        let replies = &mut *(*raw::rs_dump_state(dump)).cast::<Replies>();
        replies.send(skb, Envelope::of_dump(dump)).map(|()| 0)
    })
}

/// # Safety
///
/// `start_dump` has succeeded for `dump`, which is over.
unsafe extern "C" fn end_dump(dump: *mut raw::netlink_callback) -> c_int {
    // SAFETY: The state is the box that `start_dump` left, and nothing uses it again.
    drop(unsafe { KBox::from_raw((*raw::rs_dump_state(dump)).cast::<Replies>()) });
    0
}
