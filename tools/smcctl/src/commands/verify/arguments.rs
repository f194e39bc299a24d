// SPDX-License-Identifier: GPL-2.0

//! The command's options. Their comments are the text of `--help` and of the manual page.

use super::{
    benchmark::{Load, SECONDS, STREAMS},
    failover::Fault,
};
use crate::{
    cli,
    commands::save::file,
    error::{Error, Result, BAD_ARGUMENT},
    output::escaped,
};
use clap::{ArgGroup, Args, ValueEnum, ValueHint};
use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    os::unix::ffi::OsStrExt,
    path::{self, PathBuf},
    time::{Duration, SystemTime},
};

pub const EXAMPLES: &str = "\
Examples:
  smcctl verify --listen --from 192.0.2.1     on one host
  smcctl verify 192.0.2.2                     on the other
  smcctl verify 192.0.2.2 --take-down eth1    with a failover";

/// The two ports after this one are used too.
const PORTS: RangeInclusive<u16> = 1..=u16::MAX - 2;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Integrity,
    Benchmark,
    Failover,
}

impl Part {
    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map(|it| it.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("end").required(true))]
pub struct Arguments {
    /// The host that listens, by an address on its RoCE network
    #[arg(group = "end", value_hint = ValueHint::Hostname)]
    host: Option<String>,
    /// Wait for the other host, serve one run, and exit
    #[arg(short, long, group = "end")]
    listen: bool,
    /// With --listen, serve only the host with this address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "host", value_parser = address)]
    pub from: Option<IpAddr>,
    /// With --listen, how long to wait for the other host
    #[arg(short, long, default_value = "600", value_name = "SECONDS")]
    #[arg(conflicts_with = "host", value_parser = cli::seconds)]
    pub timeout: Duration,
    /// The listener takes this TCP port and the next, and the other host the one after those
    #[arg(short, long, default_value = "7609", value_parser = |text: &str| number(text, PORTS))]
    pub port: u16,
    /// Check failover by taking this host's interface down for up to a minute, which needs root
    #[arg(long, value_name = "INTERFACE")]
    take_down: Option<String>,
    /// Check failover by asking you to pull one of this host's cables
    #[arg(long, conflicts_with = "take_down")]
    pull_cable: bool,
    /// After the first connections, run only this part
    #[arg(
        long,
        value_name = "PART",
        conflicts_with = "listen",
        ignore_case = true
    )]
    pub only: Option<Part>,
    /// The length of each of the benchmark's ten measurements
    #[arg(short, long, default_value = "2", conflicts_with = "listen", value_parser = length)]
    seconds: Duration,
    /// How many streams the benchmark runs at once
    #[arg(
        long,
        default_value = "8",
        value_name = "COUNT",
        conflicts_with = "listen"
    )]
    #[arg(value_parser = |text: &str| number(text, STREAMS))]
    streams: u16,
    /// The report's file [default: smc-verify-TIME.json]
    #[arg(short, long, value_name = "PATH", conflicts_with = "listen")]
    #[arg(value_hint = ValueHint::FilePath)]
    report: Option<PathBuf>,
}

impl Arguments {
    /// Returns the listener's addresses, unless this host is the listener.
    pub fn listener(&self) -> Result<Option<Vec<SocketAddr>>> {
        let Some(typed) = self.host.as_deref().map(str::trim) else {
            return Ok(None);
        };
        let name = escaped(typed);
        let bracketed = typed.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let host = bracketed.unwrap_or(typed);
        // An IPv6 address has at least two colons, so a single one is the start of a port.
        let has_port = host.matches(':').count() == 1 || host.contains("]:");
        if host.is_empty() || has_port || host.contains(char::is_whitespace) {
            let message = format!(
                "invalid host '{name}': give a name or an address, and any port with --port"
            );
            return Err(Error::new(message).with_exit_code(BAD_ARGUMENT));
        }
        let found = (host, self.port).to_socket_addrs();
        let found = found.map_err(|_| Error::new(format!("found no address for {name}")))?;
        Ok(Some(found.collect()))
    }

    pub fn load(&self) -> Load {
        Load {
            length: self.seconds,
            streams: self.streams,
        }
    }

    pub fn fault(&self) -> Result<Option<Fault>> {
        match &self.take_down {
            Some(name) => Fault::of_interface(name).map(Some),
            None => Ok(self.pull_cable.then_some(Fault::Cable)),
        }
    }

    /// Returns where this host writes the report, having checked that it can.
    pub fn report_path(&self) -> Result<Option<PathBuf>> {
        if self.listen {
            return Ok(None);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let default = || format!("smc-verify-{}.json", now.as_secs()).into();
        let path = self.report.clone().unwrap_or_else(default);
        // Reading refuses a directory or a device, which the report must not replace.
        let trial = file::read(&path)
            .and_then(|_| path::absolute(&path))
            .and_then(|whole| {
                tempfile::tempfile_in(whole.parent().unwrap_or(&whole))
                    .map_err(|it| it.kind().into())
            });
        let name = escaped(path.as_os_str().as_bytes());
        trial.map_err(|error| Error::cannot(format!("write {name}"), &error))?;
        Ok(Some(path))
    }
}

fn address(text: &str) -> std::result::Result<IpAddr, &'static str> {
    let parsed = text.trim().trim_matches(['[', ']']).parse::<IpAddr>();
    let address = parsed.map_err(|_| "give an address, as in 192.0.2.1")?;
    Ok(address.to_canonical())
}

fn number(text: &str, range: RangeInclusive<u16>) -> std::result::Result<u16, String> {
    let number = text.trim().parse().ok().filter(|it| range.contains(it));
    number.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
}

fn length(text: &str) -> std::result::Result<Duration, String> {
    let length = cli::seconds(text).ok();
    length
        .filter(|length| SECONDS.contains(&length.as_secs_f64()))
        .ok_or_else(|| format!("give seconds from {} to {}", SECONDS.start(), SECONDS.end()))
}
