// SPDX-License-Identifier: GPL-2.0

//! The manual page and shell completion, both made from the command line's definition.

use super::save;
use crate::{
    cli::Cli,
    error::{Error, Result},
    kernel::{adoption, namespaces},
    services,
};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::{
    roff::{bold, italic, roman, Roff},
    Man,
};
use std::io;

const SECTION: &str = "8";
const DESCRIPTION: [&str; 4] = [
    "SMC (Shared Memory Communications) moves a TCP connection's bytes through shared memory on \
     one host (SMC-D), or over RDMA between two (SMC-R). The kernel module smc_rs provides it, and \
     smcctl controls that module.",
    "Both ends of a connection need SMC, which run gives to one program and enable to every \
     program on a port. With any other peer, or where exclude says so, the connection is TCP. \
     status, ss and stats show what carries each connection, and doctor says what is in the way.",
    "drain returns running connections to TCP, and unload removes the module while the programs \
     run on. The settings go with the module, unless save has kept them.",
    "A command concerns the network namespace that it runs in, unless it says otherwise. PORTS is \
     a list of ports, ranges and names of services, as in 80,8000-8099,redis.",
];
const FILES: [(&str, &str); 5] = [
    (
        save::PATH,
        "The settings that save writes and restore applies.",
    ),
    (
        adoption::SYSCTL,
        "The enabled ports. The module's other sysctls are beside it.",
    ),
    (services::FILE, "The names that can stand for ports."),
    (namespaces::NAMED, "The names of network namespaces."),
    (
        "/usr/share/doc/smc-rs",
        "The manual of smc_rs. After make install it is under /usr/local.",
    ),
];

pub fn completion(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "smcctl", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Makes one page for all the commands.
pub fn page() -> Result<String> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let start = front_matter(&root).map_err(|error| Error::cannot("make the page", &error))?;
    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS"]);
    for command in root.get_subcommands() {
        describe(&mut roff, command);
    }
    roff.control("SH", ["EXIT STATUS"]).text([roman(
        "0 on success, 2 for a bad argument, and 1 for any other failure.",
    )]);
    roff.control("SH", ["FILES"]);
    for (path, purpose) in FILES {
        roff.control("TP", [])
            .text([italic(path)])
            .text([roman(purpose)]);
    }
    roff.control("SH", ["SEE ALSO"])
        .text([bold("ss"), roman("(8), "), bold("rdma"), roman("(8)")]);
    Ok(start + &roff.to_roff())
}

fn front_matter(root: &Command) -> io::Result<String> {
    let (page, mut text) = (
        Man::new(root.clone().long_about(DESCRIPTION.join("\n\n")))
            .title("SMCCTL")
            .section(SECTION),
        Vec::new(),
    );
    page.render_title(&mut text)?;
    page.render_name_section(&mut text)?;
    page.render_synopsis_section(&mut text)?;
    page.render_description_section(&mut text)?;
    page.render_options_section(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn describe(roff: &mut Roff, command: &Command) {
    let usage = command.clone().render_usage().to_string();
    roff.control("SS", [usage.trim_start_matches("Usage: ")]);
    let about = command.get_long_about().or(command.get_about());
    for paragraph in about
        .map(ToString::to_string)
        .unwrap_or_default()
        .split("\n\n")
    {
        let sentence = format!("{}.", paragraph.trim_end_matches('.'));
        roff.control("PP", []).text([roman(sentence)]);
    }
    let own = command
        .get_arguments()
        .filter(|one| !one.is_global_set() && !one.is_hide_set() && one.get_id() != "help");
    for argument in own {
        let mut help = argument
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        let values = argument.get_possible_values();
        if !values.is_empty() {
            let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
            help += &format!(": {}", names.join(", "));
        }
        let short = argument.get_short().map(|letter| format!("-{letter}, "));
        let name = format!("{}{argument}", short.unwrap_or_default());
        roff.control("TP", [])
            .text([bold(name)])
            .text([roman(help)]);
    }
    if let Some(examples) = command.get_after_help() {
        roff.control("PP", []).control("nf", []);
        for line in examples.to_string().lines() {
            roff.text([roman(line)]);
        }
        roff.control("fi", []);
    }
    for action in command.get_subcommands() {
        describe(roff, action);
    }
}
