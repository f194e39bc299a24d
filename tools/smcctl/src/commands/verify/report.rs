// SPDX-License-Identifier: GPL-2.0

//! The verdicts, as lines on the screen and with both hosts' facts in the report's file.

use super::control::{text_of, Side};
use crate::{
    commands::save::file,
    error::{Error, Result},
    output::{self, cell, counted, escaped},
};
use serde_json::{json, Map, Value};
use std::{os::unix::ffi::OsStrExt, path::PathBuf, time::SystemTime};

/// This changes when a key changes its meaning or goes.
const FORMAT: u32 = 1;

/// What a check that has passed found.
pub struct Outcome {
    pub text: String,
    pub figures: Value,
}

pub struct Report {
    /// The listener has no file.
    path: Option<PathBuf>,
    as_json: bool,
    started: u64,
    is_finished: bool,
    failures: usize,
    checks: Vec<Value>,
    listener: Map<String, Value>,
    initiator: Map<String, Value>,
}

impl Report {
    pub fn new(path: Option<PathBuf>, as_json: bool) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            path,
            as_json,
            started: now.as_secs(),
            is_finished: false,
            failures: 0,
            checks: Vec::new(),
            listener: Map::new(),
            initiator: Map::new(),
        }
    }

    pub fn add_facts(&mut self, side: Side, moment: &str, facts: Value) {
        let host = match side {
            Side::Listener => &mut self.listener,
            Side::Initiator => &mut self.initiator,
        };
        host.insert(moment.to_owned(), facts);
    }

    /// `side` is the host that served, sent or had the fault.
    pub fn add(&mut self, name: &str, side: Option<Side>, outcome: Result<Outcome>) -> Result {
        match outcome {
            Ok(Outcome { text, figures }) => self.record("passed", name, side, &text, figures),
            Err(error) => {
                self.failures += 1;
                self.record("failed", name, side, &text_of(error), Value::Null)
            }
        }
    }

    pub fn add_not_run(&mut self, name: &str, side: Side, why: &str) -> Result {
        self.record("not run", name, Some(side), why, Value::Null)
    }

    fn record(
        &mut self,
        verdict: &str,
        name: &str,
        side: Option<Side>,
        text: &str,
        figures: Value,
    ) -> Result {
        let host = side.map(Side::name);
        self.checks.push(json!({
            "verdict": verdict,
            "check": name,
            "host": host,
            "text": text,
            "figures": figures,
        }));
        self.save()?;
        if self.as_json {
            return Ok(());
        }
        output::print(&format!("{verdict:9}{name:14}{:11}{text}\n", cell(host)))
    }

    /// Writes the file as far as the run has got, so that it outlasts a signal or a crash.
    pub fn save(&self) -> Result {
        let Some(path) = &self.path else {
            return Ok(());
        };
        let report = json!({
            "format": FORMAT,
            "started": self.started,
            "finished": self.is_finished,
            "passed": self.is_finished && self.failures == 0,
            "checks": self.checks,
            "listener": self.listener,
            "initiator": self.initiator,
        });
        file::replace(path, &format!("{report:#}\n")).map_err(|error| {
            let name = escaped(path.as_os_str().as_bytes());
            Error::cannot(format!("write {name}"), &error)
        })
    }

    /// Returns whether all that ran has passed.
    pub fn finish(mut self) -> Result<bool> {
        self.is_finished = true;
        self.save()?;
        let verdict = match self.failures {
            0 => "All that ran has passed".to_owned(),
            count => format!("{} failed", counted(count, "check")),
        };
        let place = match &self.path {
            Some(path) => format!("in {}", escaped(path.as_os_str().as_bytes())),
            None => "on the other host".to_owned(),
        };
        if self.as_json {
            output::print_json(&self.checks.into())?;
        } else {
            output::print(&format!("\n{verdict}. The report is {place}\n"))?;
        }
        Ok(self.failures == 0)
    }
}
