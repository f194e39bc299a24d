// SPDX-License-Identifier: GPL-2.0

//! `smcctl verify`.
//!
//! Both hosts go through the same fixed list of checks, and keep in step over a TCP connection.
//! The peer therefore sends no commands, only a few bounded numbers and the outcome of each step.

mod arguments;
mod benchmark;
mod connections;
mod control;
mod facts;
mod failover;
mod integrity;
mod outage;
mod report;
mod stream;

pub use arguments::{Arguments, EXAMPLES};

use self::{
    arguments::Part,
    benchmark::Load,
    connections::Session,
    control::{Control, Side},
    failover::Fault,
    report::{Outcome, Report},
};
use crate::{
    error::{Error, Result, FAILURE},
    kernel::sockets,
};
use clap::ValueEnum;
use serde_json::{json, Value};
use std::{ffi::c_int, time::Duration};

/// Each wait has its own limit. This one is for a peer that dribbles, or a call that hangs.
const RUN_LIMIT: Duration = Duration::from_secs(30 * 60);

pub fn execute(arguments: &Arguments, as_json: bool) -> Result {
    let listener = arguments.listener()?;
    // The checks need this listing, so a missing module is named before the peer is involved.
    sockets::list()?;
    let fault = arguments.fault()?;
    let mut report = Report::new(arguments.report_path()?, as_json);
    // SAFETY: Ignoring a signal has no precondition.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    exit_after(arguments.timeout + RUN_LIMIT);

    let greeting = json!({ "load": arguments.load().json(), "only": arguments.only.map(Part::name), "failover": fault.is_some() });
    let (control, answer) = match listener {
        Some(addresses) => Control::connect(&addresses, &greeting, |local, peer| {
            fault.iter().try_for_each(|it| it.spares(local, peer))
        })?,
        None => Control::accept(arguments, &greeting)?,
    };
    exit_after(RUN_LIMIT);
    let (load, only) = match control.side {
        Side::Initiator => (arguments.load(), arguments.only),
        Side::Listener => {
            let only = answer.get("only").and_then(Value::as_str);
            let only = only.and_then(|name| Part::from_str(name, false).ok());
            (Load::from_peer(answer.get("load"))?, only)
        }
    };
    let plan = Plan {
        load,
        only,
        fault,
        peer_has_fault: answer.get("failover") == Some(&Value::Bool(true)),
    };

    let mut session = Session::new(control);
    gather(&mut session.control, &mut report, "before", facts::before())?;
    run_checks(&mut session, &plan, &mut report)?;
    gather(&mut session.control, &mut report, "after", facts::after())?;
    match report.finish()? {
        true => Ok(()),
        false => Err(Error::silent(FAILURE)),
    }
}

struct Plan {
    load: Load,
    only: Option<Part>,
    fault: Option<Fault>,
    peer_has_fault: bool,
}

/// Puts both hosts' facts in the report. The listener writes none, so it is sent no facts.
fn gather(control: &mut Control, report: &mut Report, moment: &str, facts: Value) -> Result {
    let side = control.side;
    let sent = (side == Side::Listener).then_some(&facts);
    let was_lost = control.is_lost();
    match control.swap(sent.unwrap_or(&Value::Null)) {
        Ok(theirs) if side == Side::Initiator => report.add_facts(Side::Listener, moment, theirs),
        Err(error) if !was_lost => report.add("facts", None, Err(error))?,
        _ => {}
    }
    report.add_facts(side, moment, facts);
    report.save()
}

fn run_checks(session: &mut Session, plan: &Plan, report: &mut Report) -> Result {
    let mut checks = Checks {
        session,
        report,
        obstacle: None,
    };
    let mut is_connected = true;
    for server in Side::BOTH {
        is_connected &= checks.run("connect", server, |it| integrity::connect(it, server))?;
    }
    let obstacle_to = |part| match plan.only {
        _ if !is_connected => Some("the first connections failed"),
        Some(only) if only != part => Some("--only leaves it out"),
        _ => None,
    };
    checks.obstacle = obstacle_to(Part::Integrity);
    for server in Side::BOTH {
        for (name, check) in integrity::CHECKS {
            checks.run(name, server, |it| check(it, server))?;
        }
    }
    checks.obstacle = obstacle_to(Part::Benchmark);
    for (name, side, measurement) in benchmark::measurements(plan.load) {
        checks.run(name, side, |it| measurement.compare(it))?;
    }
    checks.obstacle = obstacle_to(Part::Failover);
    for side in Side::BOTH {
        let is_here = side == checks.session.control.side;
        let fault = plan.fault.as_ref().filter(|_| is_here);
        if fault.is_some() || (!is_here && plan.peer_has_fault) {
            checks.run("failover", side, |it| failover::check(it, fault))?;
        } else {
            let why = "that host was given neither --take-down nor --pull-cable";
            checks.report.add_not_run("failover", side, why)?;
        }
    }
    Ok(())
}

struct Checks<'a> {
    session: &'a mut Session,
    report: &'a mut Report,
    /// Why the next checks are not run.
    obstacle: Option<&'static str>,
}

impl Checks<'_> {
    /// Runs and records a check, and returns whether it has passed.
    fn run(
        &mut self,
        name: &'static str,
        side: Side,
        check: impl FnOnce(&mut Session) -> Result<Outcome>,
    ) -> Result<bool> {
        let is_lost = self.session.control.is_lost();
        let lost = is_lost.then_some("the control connection was lost");
        if let Some(why) = lost.or(self.obstacle) {
            self.report.add_not_run(name, side, why)?;
            return Ok(false);
        }
        let outcome = check(self.session);
        let has_passed = outcome.is_ok();
        self.report.add(name, Some(side), outcome)?;
        Ok(has_passed)
    }
}

fn exit_after(limit: Duration) {
    extern "C" fn give_up(_: c_int) {
        const MESSAGE: &str = "smcctl: the run has reached its time limit\n";
        // SAFETY: Both calls are allowed in a signal handler, and the message has that length.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(FAILURE);
        }
    }
    let handler = give_up as extern "C" fn(c_int) as libc::sighandler_t;
    // SAFETY: The handler has the right type, and makes only calls that are safe in one.
    unsafe {
        libc::signal(libc::SIGALRM, handler);
        libc::alarm(limit.as_secs().try_into().unwrap_or(u32::MAX));
    }
}
