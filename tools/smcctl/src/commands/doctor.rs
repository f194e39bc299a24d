// SPDX-License-Identifier: GPL-2.0

//! `smcctl doctor`.

mod handshake;
mod host;
mod installation;
mod remedy;

use crate::{
    error::{Error, Result, FAILURE},
    kernel::Cause,
    names::Server,
    output,
};
use serde_json::{json, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    /// The finding limits SMC, which may be intended.
    Note,
    Problem,
}

struct Finding {
    verdict: Verdict,
    check: &'static str,
    text: String,
    cause: Option<Cause>,
    fix: Option<String>,
}

impl Verdict {
    fn on(self, check: &'static str, text: impl Into<String>) -> Finding {
        Finding {
            verdict: self,
            check,
            text: text.into(),
            cause: None,
            fix: None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Problem => "problem",
        }
    }
}

impl Finding {
    fn fixed_by(self, fix: impl Into<String>) -> Self {
        let fix = Some(fix.into());
        Self { fix, ..self }
    }

    fn lines(&self) -> String {
        let mut lines = format!("{:9}{:11}{}\n", self.verdict.name(), self.check, self.text);
        if let Some(fix) = &self.fix {
            lines += &format!("{:20}fix: {fix}\n", "");
        }
        lines
    }

    fn json(&self) -> Value {
        json!({
            "verdict": self.verdict.name(),
            "check": self.check,
            "text": self.text,
            "reason": self.cause.map(|cause| cause.json()),
            "fix": self.fix,
        })
    }
}

pub fn examine(server: Option<&Server>, as_json: bool) -> Result {
    let (mut findings, is_loaded) = installation::examine();
    if is_loaded {
        let host = host::Host::read()?;
        findings.extend(host.findings());
        match server {
            Some(server) => findings.extend(handshake::with(server, &host)?),
            None => findings.extend(host.fallbacks()?),
        }
    }
    if as_json {
        output::print_json(&findings.iter().map(Finding::json).collect())?;
    } else {
        output::print(&findings.iter().map(Finding::lines).collect::<String>())?;
    }
    if findings.iter().any(|one| one.verdict == Verdict::Problem) {
        Err(Error::silent(FAILURE))
    } else {
        Ok(())
    }
}
