// SPDX-License-Identifier: GPL-2.0

//! Generic netlink families.

mod request;

pub use crate::sys::netlink::{Message, Replies};
pub use request::Request;

use crate::sys::{
    errno::EOPNOTSUPP,
    might_sleep,
    netlink::{drop_dump_state, dump_state, set_dump_state, Envelope},
    raw,
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};
use pin_init::zeroed;

/// A family's name and commands.
pub trait Family {
    const NAME: &'static CStr;
    const VERSION: u32;
    const COMMANDS: &'static [Command];
    /// Whether unknown attributes are ignored, as in families older than strict validation.
    const LENIENT: bool = false;
}

/// Answers a request. It runs once for each, in process context.
pub type Handler = fn(&Request<'_>, &mut Replies) -> Result;

/// An attribute's type, which the kernel checks before a handler runs.
#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    U8,
    /// At most this many bytes.
    Bytes(u16),
    /// A string of at most this many characters, with or without a final NUL.
    Text(u16),
    /// A string of at most this many characters, and a final NUL.
    Name(u16),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Single,
    Dump,
    /// A dump, or a plain request that is answered like one.
    List,
}

/// One command of a family.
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
        Self::get(number, handler).for_host_admin()
    }

    /// A dump that anyone may ask for.
    pub const fn dump(number: u32, handler: Handler) -> Self {
        Self {
            form: Form::Dump,
            ..Self::get(number, handler)
        }
    }

    /// A dump that anyone may ask for, and that also answers a plain request.
    pub const fn list(number: u32, handler: Handler) -> Self {
        Self {
            form: Form::List,
            ..Self::get(number, handler)
        }
    }

    /// Lets only a caller with `CAP_NET_ADMIN` on the host make the request.
    pub const fn for_host_admin(self) -> Self {
        Self {
            permission: raw::GENL_ADMIN_PERM,
            ..self
        }
    }

    /// Lets only a caller with `CAP_NET_ADMIN` in its namespace make the request.
    pub const fn for_namespace_admin(self) -> Self {
        Self {
            permission: raw::GENL_UNS_ADMIN_PERM,
            ..self
        }
    }

    /// Sets the attributes that the command accepts.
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
                Some(Kind::Bytes(most)) => (raw::NLA_BINARY, most),
                Some(Kind::Text(most)) => (raw::NLA_STRING, most),
                Some(Kind::Name(most)) => (raw::NLA_NUL_STRING, most),
            };
            let rule = raw::nla_policy {
                type_: u8::try_from(kind)?,
                len,
                ..zeroed()
            };
            policy.push(rule, GFP_KERNEL)?;
        }
        Ok(policy)
    }

    fn operation<F: Family>(&self, policy: &[raw::nla_policy]) -> Result<raw::genl_ops> {
        let mut operation = raw::genl_ops {
            cmd: self.number.try_into()?,
            flags: self.permission.try_into()?,
            policy: policy.as_ptr(),
            maxattr: self.last_attribute(),
            ..zeroed()
        };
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
            operation.done = Some(drop_dump_state::<Replies>);
        }
        Ok(operation)
    }
}

/// All that the netlink core points to while a family is registered.
struct Tables {
    family: raw::genl_family,
    operations: KVec<raw::genl_ops>,
    _policies: KVec<KVec<raw::nla_policy>>,
}

/// A registered family. Dropping it sleeps.
///
/// # Invariants
///
/// The pointer is a leaked box whose family is registered.
pub struct Registration(*mut Tables);

// SAFETY: The tables are only touched by the netlink core and by `drop`.
unsafe impl Send for Registration {}
// SAFETY: A shared reference gives no access to the tables.
unsafe impl Sync for Registration {}

impl Registration {
    /// Registers `F`. `EEXIST` means that another module has the name.
    pub fn new<F: Family>(module: &'static ThisModule) -> Result<Self> {
        let mut operations = KVec::new();
        let mut policies = KVec::new();
        for command in F::COMMANDS {
            let policy = command.policy()?;
            operations.push(command.operation::<F>(&policy)?, GFP_KERNEL)?;
            policies.push(policy, GFP_KERNEL)?;
        }
        let tables = Tables {
            family: zeroed(),
            operations,
            _policies: policies,
        };
        let mut tables = KBox::new(tables, GFP_KERNEL)?;
        let Tables {
            family, operations, ..
        } = &mut *tables;
        family.name = crate::sys::padded(F::NAME.to_bytes());
        family.version = F::VERSION;
        family.module = module.as_ptr().cast();
        family.ops = operations.as_ptr();
        family.n_ops = u8::try_from(operations.len())?;
        // Existing programs leave the header's reserved field unset.
        family.resv_start_op = u8::MAX;
        family.set_netnsok(1);

        let tables = KBox::into_raw(tables);
        // SAFETY: The tables stay where they are until the family has been unregistered.
        let result = to_result(unsafe { raw::genl_register_family(&raw mut (*tables).family) });
        if let Err(error) = result {
            // SAFETY: The box was leaked above, and a failed registration keeps no pointer to it.
            drop(unsafe { KBox::from_raw(tables) });
            return Err(error);
        }
        Ok(Self(tables))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant, the family is registered.
        unsafe { raw::genl_unregister_family(&raw const (*self.0).family) };
        // SAFETY: The pointer is a leaked box, which nothing uses once the family is unregistered.
        drop(unsafe { KBox::from_raw(self.0) });
    }
}

/// Runs the handler of the requested command.
///
/// # Safety
///
/// `info` describes a request to `F`, and is valid during the call.
unsafe fn handle<F: Family>(info: *const raw::genl_info) -> Result<(Form, Replies)> {
    // SAFETY: `info` is valid during this call.
    let number = unsafe { raw::rs_genl_command(info) };
    let is_asked = |command: &&Command| command.number == number.into();
    let command = F::COMMANDS.iter().find(is_asked).ok_or(EOPNOTSUPP)?;
    let mut replies = Replies::new([number, F::VERSION.try_into()?, 0, 0]);
    // SAFETY: `info` outlives `request`, and was parsed with this command's policy.
    let request = unsafe { Request::new(info, command.last_attribute()) };
    (command.handler)(&request, &mut replies)?;
    Ok((command.form, replies))
}

/// # Safety
///
/// `info` describes a plain request to `F`.
unsafe extern "C" fn answer<F: Family>(_: *mut raw::sk_buff, info: *mut raw::genl_info) -> c_int {
    from_result(|| {
        // SAFETY: `info` describes a request to `F`, and netlink keeps it valid during this call.
        let (form, replies) = unsafe { handle::<F>(info) }?;
        // SAFETY: `info` is still valid.
        unsafe { send_replies(info, replies, form == Form::List) }?;
        Ok(0)
    })
}

/// Sends the replies to a plain request. A list has the flags and the `NLMSG_DONE` of a dump.
///
/// # Safety
///
/// `info` is valid during the call.
unsafe fn send_replies(info: *mut raw::genl_info, mut replies: Replies, is_list: bool) -> Result {
    // SAFETY: A valid `info` points to its request's header.
    let request = unsafe { *raw::rs_genl_request(info) };
    let to = Envelope {
        // SAFETY: `info` is valid, and the helper only reads a field.
        port: unsafe { raw::rs_genl_port(info) },
        sequence: request.nlmsg_seq,
        kind: request.nlmsg_type,
        flags: if is_list { raw::NLM_F_MULTI } else { 0 },
    };
    let mut needs_done = is_list;
    while needs_done || !replies.are_sent() {
        // SAFETY: The helper takes no arguments and only allocates.
        let skb = unsafe { raw::rs_nlmsg_new() };
        if skb.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: `skb` is a new netlink buffer of ours.
        if unsafe { replies.send(skb, to) }.is_ok() && needs_done {
            let kind = raw::NLMSG_DONE as u16;
            // SAFETY: `skb` is still ours.
            needs_done = unsafe { Envelope { kind, ..to }.put(skb, &[]) }.is_err();
        }
        // SAFETY: `skb` is still ours.
        if unsafe { raw::rs_nlmsg_is_empty(skb) } {
            // SAFETY: `skb` is ours, and is not used again.
            unsafe { raw::rs_nlmsg_free(skb) };
            return Err(EMSGSIZE);
        }
        // SAFETY: `info` is valid. The call takes `skb` over, even if it fails.
        to_result(unsafe { raw::rs_genlmsg_reply(skb, info) })?;
    }
    Ok(())
}

/// # Safety
///
/// `dump` is a new dump of `F`. If this succeeds, `drop_dump_state` follows.
unsafe extern "C" fn start_dump<F: Family>(dump: *mut raw::netlink_callback) -> c_int {
    from_result(|| {
        // SAFETY: Generic netlink started the dump, and so has put a `genl_info` in it.
        let info = unsafe { raw::rs_genl_info_dump(dump) };
        // SAFETY: `info` describes a request to `F`, and lasts as long as the dump.
        let (_, replies) = unsafe { handle::<F>(info) }?;
        // SAFETY: This is the dump's `start` callback.
        unsafe { set_dump_state(dump, replies) }?;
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
    // SAFETY: `start_dump` has set a `Replies`, and the reference ends with this callback.
    let replies = unsafe { dump_state::<Replies>(dump) };
    // SAFETY: The dump is in progress during its callback.
    let envelope = unsafe { Envelope::of_dump(dump) };
    // SAFETY: Netlink gives `skb` to this callback to fill.
    from_result(|| unsafe { replies.send(skb, envelope) }.map(|()| 0))
}
