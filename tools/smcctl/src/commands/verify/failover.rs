// SPDX-License-Identifier: GPL-2.0

//! The check that streams outlast the loss of a link, and that the link comes back.
//!
//! Nothing crosses the control connection during the fault, so the fault may interrupt it.

use super::{
    connections::{entries_of, Kind, Session},
    control::{both, Side},
    integrity::Tally,
    outage::Outage,
    report::Outcome,
    stream::{Stream, Workers},
};
use crate::{
    error::{Error, Result},
    kernel::{devices, interface_state::Interface, interfaces, links},
    names,
    output::{self, escaped},
};
use serde_json::{json, Value};
use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// Connections are added in batches for each role, until they are spread over two ports.
const BATCH: usize = 4;
const MOST_BATCHES: usize = 8;
const WRITE_BYTES: usize = 30_011;
const WRITES_IN_ROUND: usize = 4;
const SECOND_LINK_TIMEOUT: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(25);
/// An operator has to reach the cable, and a port has to find its carrier again.
const LONG_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(50);

/// An RDMA device's name, and the number of one of its ports.
type Port = (String, u64);

/// What this host's own command line allows.
pub enum Fault {
    Interface(Interface, Port),
    Cable,
}

impl Fault {
    /// Takes only the interface of an RDMA port, so that a slip can't cut off another network.
    pub fn of_interface(typed: &str) -> Result<Self> {
        let all = interfaces::names()?;
        let known: Vec<_> = all.values().cloned().collect();
        let name = names::among(typed, &known);
        let found = all.into_iter().find(|(_, it)| Some(it.as_str()) == name);
        let (index, name) =
            found.ok_or_else(|| Error::new(format!("there is no interface {}", escaped(typed))))?;
        let mut devices = devices::list()?.into_iter();
        let device = devices.find(|device| device.interface.as_ref() == Some(&name));
        let port = device.and_then(|device| Some((device.name, device.port?.into())));
        let port = port.ok_or_else(|| {
            Error::new(format!(
                "{name} has no RDMA port; `smcctl devices` lists those that have"
            ))
        })?;
        let index = index as u32;
        let interface = Interface { name, index };
        interface.require_right_to_change()?;
        Ok(Self::Interface(interface, port))
    }

    /// Refuses the control connection's interface. Among several in one subnet, it would come back
    /// behind the others, and the connection's packets would then take another way.
    pub fn spares(&self, local: IpAddr, peer: IpAddr) -> Result {
        let Self::Interface(Interface { name, .. }, _) = self else {
            return Ok(());
        };
        let used = [
            interfaces::with_address(local)?,
            interfaces::towards(peer, local)?,
        ];
        if used.iter().flatten().any(|it| it == name) {
            return Err(Error::new(format!(
                "{name} carries the control connection; take another interface down, or connect \
                 by another address"
            )));
        }
        Ok(())
    }

    /// Says why the fault would show nothing with connections on these ports, if so.
    fn objection(&self, used: &BTreeSet<Port>) -> Option<String> {
        match self {
            _ if used.len() < 2 => Some(
                "the connections use fewer than two RDMA ports; `smcctl links` should show a \
                 second link"
                    .to_owned(),
            ),
            Self::Interface(interface, port) if !used.contains(port) => {
                Some(format!("no connection uses {}", interface.name))
            }
            _ => None,
        }
    }
}

/// `fault` is `None` on the host that only keeps its ends of the streams going.
pub fn check(session: &mut Session, fault: Option<&Fault>) -> Result<Outcome> {
    let (local, peer) = (session.control.local.ip(), session.control.peer.ip());
    let outage = match fault {
        Some(fault @ Fault::Interface(interface, _)) => fault.spares(local, peer).and_then(|()| {
            // SAFETY: Every check joins its threads, and this one has started none yet.
            unsafe { Outage::prepare(interface) }.map(Some)
        }),
        _ => Ok(None),
    };
    let mut outage = session.control.agree(outage)?;
    let (mut streams, used) = open_spread(session, fault)?;

    let rounds: Vec<_> = streams.iter().map(|_| AtomicU64::new(0)).collect();
    let is_wanted = AtomicBool::new(true);
    let work = |index: usize, stream: &mut Stream| loop {
        stream.exchange(WRITE_BYTES, WRITES_IN_ROUND)?;
        if let Some(count) = rounds.get(index) {
            count.fetch_add(1, Relaxed);
        }
        if !stream.both_go_on(is_wanted.load(Relaxed))? {
            return stream.end_sending().and_then(|()| stream.await_end());
        }
    };
    let (struck, streamed) = thread::scope(|scope| {
        let workers = Workers::start(scope, &mut streams, &work);
        let watch = Watch {
            workers: &workers,
            rounds: &rounds,
        };
        let struck = fault.map(|_| watch.strike(outage.as_mut(), &used));
        let struck = session.control.share(struck.transpose(), |it| json!(it));
        is_wanted.store(false, Relaxed);
        (struck, workers.join())
    });
    let mut tally = Tally::default();
    let streamed = session.control.agree(tally.add(&streams, streamed));
    let (ours, theirs) = both(struck, streamed)?;

    let port = ours.or_else(|| {
        theirs
            .as_str()
            .map(|it| escaped(it.chars().take(80).collect::<String>()))
    });
    let port = port.unwrap_or_default();
    let Outcome { text, figures } = tally.outcome();
    Ok(Outcome {
        text: format!("{port} failed and came back; {text}"),
        figures: json!({ "port": port, "streams": figures }),
    })
}

/// Returns connections in both roles, and on the host with the fault the ports that they use.
fn open_spread(
    session: &mut Session,
    fault: Option<&Fault>,
) -> Result<(Vec<Stream>, BTreeSet<Port>)> {
    let mut streams = Vec::new();
    for batch in 1..=MOST_BATCHES {
        for server in Side::BOTH {
            streams.extend(session.open(Kind::Smc, server, BATCH)?);
        }
        let found = fault.map_or(Ok(Some(BTreeSet::new())), |fault| {
            if batch == 1 {
                await_second_links()?;
            }
            let used = ports_of(&streams)?;
            match fault.objection(&used) {
                Some(why) if batch == MOST_BATCHES => Err(Error::new(why)),
                objection => Ok(objection.is_none().then_some(used)),
            }
        });
        let summary = |used: &Option<_>| used.is_some().into();
        if let (Some(used), Value::Bool(true)) = session.control.share(found, summary)? {
            return Ok((streams, used));
        }
    }
    Err(Error::new("the connections were not spread over two ports"))
}

fn ports_of(streams: &[Stream]) -> Result<BTreeSet<Port>> {
    let entries = entries_of(streams)?.into_iter();
    let ports = entries.filter_map(|entry| Some((entry.rdma_device?, entry.rdma_port?.into())));
    Ok(ports.collect())
}

/// An active link, by its group.
struct Link {
    group: String,
    port: Port,
    is_used: bool,
}

fn active_links() -> Result<Vec<Link>> {
    let active = links::list()?.into_iter().filter(|it| it.state == "active");
    let links = active.filter_map(|link| {
        Some(Link {
            group: link.group.id,
            port: (link.device?, link.port?),
            is_used: link.connections != 0,
        })
    });
    Ok(links.collect())
}

/// Gives new link groups time to add their second links. Other programs' groups may never do so.
fn await_second_links() -> Result {
    let start = Instant::now();
    while start.elapsed() < SECOND_LINK_TIMEOUT {
        let links = active_links()?;
        let has_second = |one: &Link| {
            links
                .iter()
                .any(|it| it.group == one.group && it.port != one.port)
        };
        if links.iter().filter(|it| it.is_used).all(has_second) {
            break;
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// The running streams, as the host with the fault sees them.
struct Watch<'a, 'scope> {
    workers: &'a Workers<'scope, ()>,
    rounds: &'a [AtomicU64],
}

impl Watch<'_, '_> {
    /// Causes the fault, or without an `outage` asks for it, and returns the port that failed.
    fn strike(&self, outage: Option<&mut Outage>, used: &BTreeSet<Port>) -> Result<String> {
        self.await_progress("the streams did not start")?;
        let before = active_links()?;
        let port = match outage {
            Some(outage) => {
                outage.begin()?;
                both(self.await_failover(used, TIMEOUT), outage.end())?
            }
            None => {
                let names: Vec<_> = used.iter().map(name_of).collect();
                output::complain(&format!("pull the cable of {} now", names.join(" or ")));
                let port = self.await_failover(used, LONG_TIMEOUT);
                output::complain("plug the cable in again");
                port?
            }
        };
        let lost = before.iter().filter(|it| it.port == port && it.is_used);
        self.wait(LONG_TIMEOUT, "the link did not come back", || {
            let now = active_links()?;
            let is_whole = |old: &Link| {
                let mut links = now.iter().filter(|it| it.group == old.group).peekable();
                links.peek().is_none() || links.any(|it| it.port == port)
            };
            let has_link = now.iter().any(|it| it.port == port);
            Ok((has_link && lost.clone().all(is_whole)).then_some(()))
        })?;
        self.await_progress("the streams stalled when the link came back")?;
        Ok(name_of(&port))
    }

    fn await_failover(&self, used: &BTreeSet<Port>, timeout: Duration) -> Result<Port> {
        let port = self.wait(timeout, "no link failed", || {
            let now = active_links()?;
            let is_lost = |port: &&Port| now.iter().all(|link| link.port != **port);
            Ok(used.iter().find(is_lost).cloned())
        })?;
        self.await_progress("the streams stalled when the link failed")?;
        Ok(port)
    }

    /// An end starts a round only when the other has finished the one before. So three more rounds
    /// prove that new bytes have gone both ways, whatever the buffers held.
    fn await_progress(&self, otherwise: &str) -> Result {
        let counts = || self.rounds.iter().map(|count| count.load(Relaxed));
        let goals: Vec<_> = counts().map(|count| count + 3).collect();
        self.wait(TIMEOUT, otherwise, || {
            let has_progressed = counts().zip(&goals).all(|(count, goal)| count >= *goal);
            Ok(has_progressed.then_some(()))
        })
    }

    fn wait<T>(
        &self,
        timeout: Duration,
        otherwise: &str,
        probe: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            if self.workers.has_one_ended() {
                return Err(Error::new("a stream broke"));
            }
            if let Some(found) = probe()? {
                return Ok(found);
            }
            thread::sleep(PAUSE);
        }
        Err(Error::new(format!(
            "{otherwise} (waited {} s)",
            timeout.as_secs()
        )))
    }
}

fn name_of((device, number): &Port) -> String {
    format!("{device}/{number}")
}
