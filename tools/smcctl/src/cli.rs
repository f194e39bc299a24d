// SPDX-License-Identifier: GPL-2.0

//! The command line. Its comments are the text of `--help` and of the manual page.

use crate::{
    commands::{exclude, save, verify},
    error::{Error, Result, BAD_ARGUMENT},
    kernel::Transport,
    names::{self, Server},
    output::{self, escaped},
    ports::Ports,
};
use clap::{
    error::{ContextKind, ContextValue},
    Args, CommandFactory, Parser, Subcommand, ValueHint,
};
use clap_complete::Shell;
use std::{ffi::OsString, time::Duration};

/// Switch on, inspect and diagnose SMC sockets
#[derive(Parser)]
#[command(
    version,
    arg_required_else_help = true,
    after_help = "\
Examples:
  smcctl run redis-server      one program, and its children
  smcctl enable 6379           every program, on one port
  smcctl status                what is switched on, and what SMC carries
  smcctl ss                    what carries each connection
  smcctl doctor db1:6379       why it isn't SMC, and what to do
  smcctl unload                back to TCP, while the programs run on"
)]
pub struct Cli {
    /// Print a listing as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program with SMC sockets in place of its TCP sockets
    ///
    /// This holds for its children too, and needs no privilege. The program takes the place of
    /// smcctl, so signals and the exit code are its own. If SMC isn't available, it starts on TCP
    /// after a warning. If it isn't started, the exit code is 125 (no SMC, with --require), 126
    /// (not executable) or 127 (not found).
    #[command(after_help = "\
Examples:
  smcctl run redis-server --port 6379
  smcctl run --require bash")]
    Run {
        /// Refuse to start the program if SMC isn't available
        #[arg(long)]
        require: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        #[arg(value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Make new TCP sockets in this network namespace use SMC
    ///
    /// The ports are added to those already enabled. A port is a listener's own, or the one that
    /// a client connects to. The setting is the sysctl net.smc.adopt_ports.
    #[command(after_help = "\
Examples:
  smcctl enable
  smcctl enable postgresql,6379 8000-8099")]
    Enable(PortList),
    /// Undo `enable`, for connections made from now on
    ///
    /// Running connections keep SMC until `drain` returns them.
    #[command(after_help = "\
Examples:
  smcctl disable
  smcctl enable && smcctl disable 22")]
    Disable(PortList),
    /// List or change the ports and peers that stay on TCP in this network namespace
    ///
    /// They stay on TCP whatever `run`, `enable` or the program asks.
    #[command(after_help = exclude::EXAMPLES)]
    Exclude(exclude::Arguments),
    /// Keep the enabled ports, exclusions, EIDs and PNET IDs over a reload and a reboot
    ///
    /// They go in one file, which may be edited by hand, and is restored whenever the module is
    /// loaded.
    #[command(after_help = save::SAVE_EXAMPLES)]
    Save(save::Location),
    /// Put the saved settings in force, in place of the current ones
    ///
    /// If the file has a bad line, that is named and nothing changes.
    #[command(after_help = save::RESTORE_EXAMPLES)]
    Restore(save::Location),
    /// Return running connections to TCP, and wait until they have returned
    ///
    /// The programs notice nothing, and tcpdump sees their bytes from then on. New connections
    /// still get SMC. If a connection doesn't return, its process and the cause are named, and the
    /// exit code is 1.
    #[command(after_help = "\
Examples:
  smcctl drain --port redis && tcpdump -i any port 6379
  smcctl disable && smcctl drain")]
    Drain {
        #[command(flatten)]
        ports: DrainedPorts,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Give every socket of the host back to TCP, and remove the module
    ///
    /// The programs run on, in every network namespace. If a connection can't return to TCP, as
    /// with the kernel's C module for a peer, its process and namespace are named, nothing more is
    /// changed, and the exit code is 1. It succeeds if smc_rs isn't loaded.
    #[command(after_help = "\
Examples:
  smcctl unload
  smcctl save && smcctl unload --timeout 120 && modprobe smc_rs")]
    Unload(Timeout),
    /// Show what is enabled and excluded, what SMC carries, and which listeners need a restart
    #[command(after_help = "\
Examples:
  smcctl status
  smcctl status --json | jq .need_restart")]
    Status,
    /// List SMC sockets, with the reason for each that is on TCP
    #[command(after_help = "\
Examples:
  smcctl ss --all-namespaces
  smcctl ss --transport tcp --port redis --port 5432 --json")]
    Ss {
        #[command(flatten)]
        filter: Filter,
        /// Cover every network namespace, which needs root
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
    /// Watch SMC sockets, the busiest first
    #[command(after_help = "\
Examples:
  smcctl top
  smcctl top --interval 10 --count 6 --json")]
    Top {
        #[command(flatten)]
        filter: Filter,
        /// Seconds between updates
        #[arg(short, long, default_value = "1", value_name = "SECONDS", value_parser = seconds)]
        interval: Duration,
        /// Stop after so many updates
        #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
    },
    /// Check the kernel, the module, devices and EIDs, and say how to fix what is wrong
    ///
    /// With an address, it also connects there as a program in this network namespace would, and
    /// sends nothing. The exit code is 1 if it finds a problem.
    #[command(after_help = "\
Examples:
  smcctl doctor
  smcctl doctor db1:5432
  smcctl doctor db1 postgresql")]
    Doctor(Target),
    /// Check and measure SMC between two hosts, and write a report
    ///
    /// Start it with --listen on one host, and with that host's address on the other, which writes
    /// the report. Either may have the kernel's C module. Each host is the server in turn, every
    /// byte is compared, and a connection that falls back to TCP is a failure. A short benchmark
    /// follows. The exit code is 1 unless all that ran has passed.
    ///
    /// It changes no interface or setting, unless this host's own command line has --take-down.
    /// The listener serves one run, and sends its peer this host's part of the report. That has
    /// its name, addresses, adapters, SMC settings and peers, and their lines of the kernel's log.
    #[command(after_help = verify::EXAMPLES)]
    Verify(verify::Arguments),
    /// Show this network namespace's counters, and the module's memory
    #[command(after_help = "\
Examples:
  smcctl stats
  smcctl stats --all-namespaces --prometheus >/var/lib/prometheus/node-exporter/smc.prom")]
    Stats {
        /// Print them in Prometheus's text format
        #[arg(long)]
        prometheus: bool,
        /// Cover every network namespace, which needs root
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
    /// List link groups and their links
    #[command(after_help = "Examples:\n  smcctl links --json")]
    Links,
    /// List SMC-D devices and RDMA ports
    #[command(after_help = "Examples:\n  smcctl devices --json")]
    Devices,
    /// List or change the user EIDs, of which two hosts need one in common for version 2
    #[command(after_help = "\
Examples:
  smcctl ueid add my-network
  smcctl ueid")]
    Ueid {
        #[command(subcommand)]
        action: Option<UeidAction>,
    },
    /// List or change PNET IDs, which say what devices are on one physical network
    #[command(after_help = "\
Examples:
  smcctl pnet add net1 --interface eth0 --device mlx5_0
  smcctl pnet")]
    Pnet {
        #[command(subcommand)]
        action: Option<PnetAction>,
    },
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(smcctl completion bash)")]
    Completion {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Print the manual page's source
    #[command(after_help = "Examples:\n  smcctl manual | man -l -")]
    Manual,
}

#[derive(Args)]
pub struct PortList {
    /// Ports, ranges of ports and names of services [default: all]
    #[arg(value_parser = Ports::parse_some)]
    ports: Vec<Ports>,
    /// Ports in the form that `ss` takes them.
    #[arg(short, long, alias = "ports", hide = true, value_parser = Ports::parse_some)]
    port: Vec<Ports>,
}

impl PortList {
    pub fn ports(&self) -> Ports {
        Ports::all_of(self.ports.iter().chain(&self.port))
    }
}

#[derive(Args)]
pub struct DrainedPorts {
    /// Only connections with one of these ports at either end; may be repeated
    #[arg(short, long, alias = "ports", value_name = "PORTS", value_parser = Ports::parse_some)]
    port: Vec<Ports>,
    /// Ports in the form that `enable` takes them.
    #[arg(hide = true, value_parser = Ports::parse_some)]
    ports: Vec<Ports>,
}

impl DrainedPorts {
    pub fn ports(&self) -> Ports {
        Ports::all_of(self.ports.iter().chain(&self.port))
    }
}

#[derive(Args)]
pub struct Timeout {
    /// How long to wait
    #[arg(short, long, default_value = "30", value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Target {
    /// A server to shake hands with, also as HOST PORT or a URL
    #[arg(value_name = "HOST:PORT")]
    server: Vec<String>,
    /// The port in the form that `ss` takes it.
    #[arg(short, long, hide = true, requires = "server")]
    port: Option<String>,
}

impl Target {
    pub fn server(mut self) -> Result<Option<Server>> {
        if self.server.is_empty() {
            return Ok(None);
        }
        self.server.extend(self.port);
        let text = self.server.join(" ");
        names::server(&text).map(Some).map_err(|why| {
            let message = format!("invalid server '{text}': {why}");
            Error::new(escaped(message)).with_exit_code(BAD_ARGUMENT)
        })
    }
}

#[derive(Args)]
pub struct Filter {
    /// Only sockets with one of these ports at either end; may be repeated
    #[arg(short, long, alias = "ports", value_name = "PORTS", value_parser = Ports::parse_some)]
    port: Vec<Ports>,
    /// Only connections on this transport
    #[arg(short, long, ignore_case = true)]
    pub transport: Option<Transport>,
}

impl Filter {
    pub fn ports(&self) -> Ports {
        Ports::all_of(&self.port)
    }
}

#[derive(Subcommand)]
pub enum UeidAction {
    /// List them (the default)
    #[command(alias = "show")]
    List,
    /// Add one, of at most four
    Add {
        /// Up to 32 letters, digits, dots and hyphens
        #[arg(value_parser = names::eid)]
        eid: String,
    },
    /// Remove one
    #[command(aliases = ["del", "delete"])]
    Remove {
        /// The EID
        #[arg(value_parser = names::eid)]
        eid: String,
    },
    /// Remove all
    Flush,
}

#[derive(Subcommand)]
pub enum PnetAction {
    /// List them (the default)
    #[command(alias = "show")]
    List,
    /// Give an ID to a network interface, a device, or both
    #[command(group = clap::ArgGroup::new("member").required(true).multiple(true))]
    Add {
        /// Up to 16 letters and digits
        #[arg(value_parser = names::pnet_id)]
        id: String,
        /// A network interface
        #[arg(short, long, group = "member")]
        interface: Option<String>,
        /// An RDMA or ISM device
        #[arg(short, long, group = "member")]
        device: Option<String>,
        /// The RDMA device's port [default: 1]
        #[arg(short, long, requires = "device", value_parser = clap::value_parser!(u8).range(1..=2))]
        port: Option<u8>,
    },
    /// Take an ID from all that have it
    #[command(aliases = ["del", "delete"])]
    Remove {
        /// The PNET ID
        #[arg(value_parser = names::pnet_id)]
        id: String,
    },
    /// Remove all
    Flush,
}

pub fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches(['s', 'S']).parse::<f64>().ok();
    seconds
        .filter(|seconds| (0.1..=86_400.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give seconds from 0.1 to 86400, as in 2.5")
}

pub fn parse(mut arguments: Vec<OsString>) -> Result<Cli> {
    lower_command_names(&mut arguments);
    Cli::try_parse_from(arguments).or_else(|error| {
        let text = error.render().to_string();
        if error.use_stderr() && text.starts_with("error: ") {
            let message = one_line(&text) + &suggestion(&error).unwrap_or_default();
            return Err(Error::new(message).with_exit_code(BAD_ARGUMENT));
        }
        output::print(&text)?;
        Err(Error::silent(error.exit_code()))
    })
}

/// Returns the end of a message, with the word that is most like the mistyped one.
fn suggestion(error: &clap::Error) -> Option<String> {
    let kinds = [
        ContextKind::SuggestedSubcommand,
        ContextKind::SuggestedArg,
        ContextKind::SuggestedValue,
    ];
    let word = match kinds.into_iter().find_map(|kind| error.get(kind))? {
        ContextValue::String(word) => word,
        // The best comes last.
        ContextValue::Strings(words) => words.last()?,
        _ => return None,
    };
    Some(format!("; did you mean '{word}'?"))
}

fn lower_command_names(arguments: &mut [OsString]) {
    let root = Cli::command();
    let mut command = &root;
    for argument in arguments.iter_mut().skip(1) {
        let lowered = argument.to_ascii_lowercase();
        match command.find_subcommand(&lowered) {
            Some(subcommand) => command = subcommand,
            None if lowered == "--json" => continue,
            None if lowered == "help" && command.has_subcommands() => {}
            None => return,
        }
        *argument = lowered;
    }
}

/// Shortens clap's message to its first paragraph, which says what is wrong, and quotes the argument.
fn one_line(message: &str) -> String {
    let paragraph = message.split("\n\n").next().unwrap_or(message);
    let lines: Vec<_> = paragraph.split('\n').map(str::trim).collect();
    escaped(lines.join(" ").trim_start_matches("error: "))
}
