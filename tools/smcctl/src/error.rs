// SPDX-License-Identifier: GPL-2.0

//! A failure: one line, and an exit code.

use std::{fmt::Display, io};

pub type Result<T = ()> = std::result::Result<T, Error>;

pub const FAILURE: i32 = 1;
pub const BAD_ARGUMENT: i32 = 2;

pub struct Error {
    /// It is `None` if the output has explained the failure already.
    pub message: Option<String>,
    pub exit_code: i32,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            exit_code: FAILURE,
        }
    }

    pub fn silent(exit_code: i32) -> Self {
        Self {
            message: None,
            exit_code,
        }
    }

    /// Makes the error "cannot `action`", with the system's message.
    pub fn cannot(action: impl Display, cause: &io::Error) -> Self {
        Self::new(format!("cannot {action}: {}", describe(cause)))
    }

    /// Works as `cannot_without` does, for a change of the network's settings.
    pub fn cannot_change(action: impl Display, cause: &io::Error) -> Self {
        Self::cannot_without("CAP_NET_ADMIN", action, cause)
    }

    /// Works as `cannot` does, but names the capability if that is what the action lacked.
    pub fn cannot_without(capability: &str, action: impl Display, cause: &io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                Self::new(format!("cannot {action}: that needs root or {capability}"))
            }
            _ => Self::cannot(action, cause),
        }
    }

    pub fn with_exit_code(self, exit_code: i32) -> Self {
        Self { exit_code, ..self }
    }
}

/// Returns the system's message, without its number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    let message = text.split_once(" (os error").map(|(message, _)| message);
    message.unwrap_or(&text).to_owned()
}
