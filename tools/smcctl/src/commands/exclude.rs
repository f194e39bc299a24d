// SPDX-License-Identifier: GPL-2.0

//! `smcctl exclude`.

use crate::{
    error::{Error, Result},
    kernel::{
        exclusions::{self, Exclusions, Peers},
        namespaces,
    },
    output,
    ports::Ports,
};
use clap::{Args, Subcommand};

pub const EXAMPLES: &str = "\
Examples:
  smcctl exclude add ssh 8000-8099
  smcctl exclude add 192.0.2.7 10.0.0.0/8 2001:db8::/32
  smcctl exclude remove 8000-8099
  smcctl exclude --json";

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List them (the default)
    #[command(alias = "show", after_help = "Examples:\n  smcctl exclude list --json")]
    List,
    /// Keep new connections with these ports or peers on TCP
    ///
    /// A port is the server's, and a peer is the address of the connection's other end. Connections
    /// that use SMC already go on using it, until `smcctl drain` returns them to TCP.
    #[command(after_help = "\
Examples:
  smcctl exclude add ssh 8000-8099
  smcctl exclude add 192.0.2.7 10.0.0.0/8 2001:db8::/32")]
    Add(Items),
    /// Undo `add`
    #[command(aliases = ["del", "delete"], after_help = "\
Examples:
  smcctl exclude remove 8080 10.0.0.0/8")]
    Remove(Items),
    /// Remove all
    #[command(after_help = "Examples:\n  smcctl exclude flush")]
    Flush,
}

#[derive(Args)]
struct Items {
    /// Ports, ranges of ports, service names, IP addresses and networks
    #[arg(value_name = "PORTS|ADDRESS/PREFIX", value_parser = item)]
    #[arg(required_unless_present = "port")]
    items: Vec<Exclusions>,
    /// Ports in the form that `ss` takes them.
    #[arg(short, long, alias = "ports", hide = true, value_parser = Ports::parse_some)]
    port: Vec<Ports>,
}

impl Items {
    fn into_list(self) -> impl Iterator<Item = Exclusions> {
        let ports = self.port.into_iter().map(|ports| Exclusions {
            ports,
            peers: Peers::default(),
        });
        self.items.into_iter().chain(ports)
    }
}

/// Parses one argument, which may list both ports and peers.
fn item(text: &str) -> std::result::Result<Exclusions, String> {
    let words = text.split_inclusive(|c: char| c == ',' || c == ';' || c.is_whitespace());
    let (peers, ports): (String, String) = words.partition(|word| word.contains(['.', ':', '/']));
    let peers: Peers = peers.parse()?;
    let has_only_peers = !peers.is_empty() && ports.parse() == Ok(Ports::default());
    let ports = if has_only_peers {
        Ports::default()
    } else {
        Ports::parse_some(&ports).map_err(|why| format!("{why}; give a peer by its IP address"))?
    };
    Ok(Exclusions { ports, peers })
}

pub fn run(Arguments { action }: Arguments, as_json: bool) -> Result {
    let action = action.unwrap_or(Action::List);
    let turn = (!matches!(action, Action::List)).then(namespaces::take_turn);
    let old = exclusions::read()?;
    let new = match action {
        Action::List => old.clone(),
        Action::Add(items) => with(&old, items)?,
        Action::Remove(items) => without(&old, items)?,
        Action::Flush => Exclusions::default(),
    };
    exclusions::replace(&old, &new)?;
    drop(turn);
    if as_json {
        output::print_json(&new.json())
    } else {
        output::print(&describe(&new))
    }
}

fn with(old: &Exclusions, items: Items) -> Result<Exclusions> {
    let mut new = old.clone();
    for item in items.into_list() {
        new.ports = new.ports.with(&item.ports);
        new.peers.add(&item.peers).map_err(Error::new)?;
    }
    Ok(new)
}

/// Fails for an item that would change nothing, since that is most likely a typing error.
fn without(old: &Exclusions, items: Items) -> Result<Exclusions> {
    let mut new = old.clone();
    for Exclusions { ports, peers } in items.into_list() {
        if !ports.is_empty() && old.ports.without(&ports) == old.ports {
            return Err(Error::new(format!("{ports} is not excluded")));
        }
        new.ports = new.ports.without(&ports);
        for network in peers.iter() {
            if !old.peers.iter().any(|listed| listed == network) {
                let wider = old.peers.iter().find(|listed| listed.contains(network));
                return Err(Error::new(match wider {
                    Some(wider) => format!("{network} is part of {wider}; remove that instead"),
                    None => format!("{network} is not in the list of excluded peers"),
                }));
            }
            new.peers.remove(network);
        }
    }
    Ok(new)
}

fn describe(exclusions: &Exclusions) -> String {
    if exclusions.is_empty() {
        return "nothing is excluded in this network namespace\n".to_owned();
    }
    let Exclusions { ports, peers } = exclusions;
    let ports = (!ports.is_empty()).then(|| vec!["ports".to_owned(), ports.to_string()]);
    let peers = peers.texts().into_iter();
    let peers = peers.map(|peer| vec!["peer".to_owned(), peer]);
    output::table(&["KIND", "STAYS-ON-TCP"], ports.into_iter().chain(peers))
}
