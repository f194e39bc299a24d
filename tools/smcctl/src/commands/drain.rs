// SPDX-License-Identifier: GPL-2.0

//! `smcctl drain`.

use super::pending::{Report, Wait};
use crate::{
    error::{Error, Result},
    kernel::{
        module,
        tcp_return::{self, Obstacle, Pending, Requests},
    },
    output::{self, counted},
    ports::Ports,
};
use serde_json::json;
use std::{io, time::Duration};

pub fn execute(ports: &Ports, timeout: Duration, as_json: bool) -> Result {
    // With no module there is nothing to return, and a request would load it.
    let (returned, pending) = if module::loaded().is_some() {
        module::require_ours()?;
        drain(&Requests::new()?, ports, timeout).map_err(|error| explain(&error))?
    } else {
        (0, Vec::new())
    };
    let left = pending.len();
    let report = Report::on(pending);
    if as_json {
        output::print_json(&json!({ "returned": returned, "pending": report.json() }))?;
    } else {
        let returned = counted(returned, "socket");
        output::print(&format!("{returned} returned to TCP\n{}", report.text()))?;
    }
    match left {
        0 => Ok(()),
        _ => Err(Error::new(format!(
            "{} did not return to TCP",
            counted(left, "socket")
        ))),
    }
}

/// Returns how many sockets have returned, and those that haven't.
fn drain(
    requests: &Requests,
    ports: &Ports,
    timeout: Duration,
) -> io::Result<(usize, Vec<Pending>)> {
    let mut wait = Wait::new(timeout);
    let (begun, listed) = requests.begin_drain(ports)?;
    let (mut waiting, mut pending): (Vec<_>, Vec<_>) = listed
        .into_iter()
        .partition(|socket| socket.obstacle.ends_by_waiting());
    while !waiting.is_empty() && wait.pause() {
        waiting = requests.returning(ports)?;
    }
    let is_returning = |socket: &&Pending| socket.obstacle == Obstacle::Returning;
    let begun = usize::try_from(begun).unwrap_or(usize::MAX);
    let returned = begun.saturating_sub(waiting.iter().filter(is_returning).count());
    pending.append(&mut waiting);
    Ok((returned, pending))
}

fn explain(error: &io::Error) -> Error {
    if tcp_return::is_unsupported(error) {
        return Error::new("cannot drain: the loaded smc_rs is too old to return connections");
    }
    Error::cannot_change("drain", error)
}
