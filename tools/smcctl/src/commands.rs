// SPDX-License-Identifier: GPL-2.0

//! What each command does and prints.

pub mod exclude;
pub mod save;
pub mod verify;

mod devices;
mod doctor;
mod drain;
mod enable;
mod links;
mod manual;
mod pending;
mod pnet;
mod run;
mod ss;
mod stats;
mod status;
mod top;
mod ueid;
mod unload;

use crate::{
    cli::{Cli, Command, Timeout},
    error::Result,
    kernel, output,
};

pub fn execute(Cli { json, command }: Cli) -> Result {
    match command {
        Command::Run { require, command } => Err(run::become_program(command, require)),
        Command::Enable(list) => enable::enable(&list.ports(), json),
        Command::Disable(list) => enable::disable(&list.ports(), json),
        Command::Exclude(arguments) => exclude::run(arguments, json),
        Command::Save(location) => save::save(location, json),
        Command::Restore(location) => save::restore(location, json),
        Command::Drain { ports, timeout } => drain::execute(&ports.ports(), timeout.timeout, json),
        Command::Unload(Timeout { timeout }) => unload::execute(timeout, json),
        Command::Status => status::show(json),
        Command::Ss {
            filter,
            all_namespaces: true,
        } => ss::list_all_namespaces(&filter, json),
        Command::Ss { filter, .. } => output::list(&ss::entries(&filter)?, json),
        Command::Top {
            filter,
            interval,
            count,
        } => top::watch(&filter, interval, count, json),
        Command::Doctor(target) => doctor::examine(target.server()?.as_ref(), json),
        Command::Verify(arguments) => verify::execute(&arguments, json),
        Command::Stats {
            prometheus,
            all_namespaces,
        } => {
            let format = stats::Format::chosen(json, prometheus)?;
            if all_namespaces {
                stats::show_all_namespaces(format)
            } else {
                stats::show(format)
            }
        }
        Command::Links => output::list(&kernel::links::list()?, json),
        Command::Devices => output::list(&kernel::devices::list()?, json),
        Command::Ueid { action } => ueid::execute(action, json),
        Command::Pnet { action } => pnet::execute(action, json),
        Command::Completion { shell } => output::print(&manual::completion(shell)),
        Command::Manual => output::print(&manual::page()?),
    }
}
