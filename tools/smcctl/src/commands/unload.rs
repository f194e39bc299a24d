// SPDX-License-Identifier: GPL-2.0

//! `smcctl unload`.

use super::pending::{Report, Wait};
use crate::{
    error::{Error, Result},
    kernel::{
        module::{self, Module, Removal},
        namespaces::Namespaces,
        sockets,
        tcp_return::{self, Obstacle, Pending, Requests},
    },
    output::{self, counted},
};
use serde_json::json;
use std::time::Duration;

/// Why the module is still loaded.
struct Refusal {
    why: String,
    sockets: Vec<Pending>,
}

pub fn execute(timeout: Duration, as_json: bool) -> Result {
    let was_loaded = is_loaded();
    let refusal = if was_loaded { unload(timeout)? } else { None };
    let (why, sockets) = refusal.map(|one| (one.why, one.sockets)).unzip();
    let report = Report::on(sockets.unwrap_or_default());
    if as_json {
        output::print_json(&json!({
            "was_loaded": was_loaded,
            "loaded": why.is_some(),
            "pending": report.json(),
        }))?;
    } else if why.is_some() {
        output::print(&report.text())?;
    } else if was_loaded {
        output::print("smc_rs is unloaded, and every socket is TCP's\n")?;
    } else {
        output::print("smc_rs is not loaded\n")?;
    }
    match why {
        Some(why) => Err(Error::new(format!("cannot unload smc_rs: {why}"))),
        None => Ok(()),
    }
}

fn is_loaded() -> bool {
    module::loaded() == Some(Module::Rust)
}

fn unload(timeout: Duration) -> Result<Option<Refusal>> {
    // Nothing is given back for a caller who couldn't remove the module afterwards.
    module::require_right_to_remove()?;
    let (requests, mut wait) = (Requests::new()?, Wait::new(timeout));
    let mut has_begun = false;
    loop {
        let mut sockets = match requests.give_back() {
            Ok(sockets) => sockets,
            Err(error) if tcp_return::is_unsupported(&error) => return remove_old_module(),
            // Someone else has removed the module meanwhile.
            Err(_) if !is_loaded() => return Ok(None),
            Err(error) => return Err(Error::cannot_change("unload smc_rs", &error)),
        };
        if sockets.iter().any(|one| !one.obstacle.ends_by_waiting()) {
            sockets.retain(|one| !one.obstacle.ends_by_waiting());
            let mut why = format!("{} can't return to TCP", counted(sockets.len(), "socket"));
            if !has_begun {
                why += ", so nothing was changed";
            }
            return Ok(Some(Refusal { why, sockets }));
        }
        has_begun = true;
        // A program may have made a new socket since the request, which the next one gives back.
        if sockets.is_empty() && module::remove()? == Removal::Done {
            return Ok(None);
        }
        if !wait.pause() {
            let why = timed_out(timeout, sockets.len());
            return Ok(Some(Refusal { why, sockets }));
        }
    }
}

fn timed_out(timeout: Duration, sockets: usize) -> String {
    let seconds = timeout.as_secs_f64();
    match sockets {
        0 => format!(
            "it is still in use after {seconds} s; stop the programs that keep making SMC sockets"
        ),
        _ => format!(
            "{} could not be given back to TCP in {seconds} s",
            counted(sockets, "socket")
        ),
    }
}

/// Removes a module that can't give sockets back, if it has none.
fn remove_old_module() -> Result<Option<Refusal>> {
    if module::remove()? == Removal::Done {
        return Ok(None);
    }
    let mut holding = Vec::new();
    for (namespace, sockets) in Namespaces::find().in_each(sockets::list)? {
        holding.extend(sockets.into_iter().map(|socket| Pending {
            obstacle: Obstacle::OldModule,
            inode: socket.inode,
            namespace_inode: Some(namespace.inode),
            local: Some(socket.local),
            peer: socket.peer,
        }));
    }
    let why = match holding.len() {
        0 => "it is too old to give sockets back, and has one that it doesn't list; stop the \
              programs that were started with `smcctl run`"
            .to_owned(),
        count => format!(
            "it is too old to give sockets back, and has {}",
            counted(count, "socket")
        ),
    };
    Ok(Some(Refusal {
        why,
        sockets: holding,
    }))
}
