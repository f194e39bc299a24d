//! The lists that `net.smc.adopt_ports` and smcctl take, and the form in which they show them.

use smc_protocol::port_syntax::{write, BadList, Parser};
use std::collections::BTreeSet;

const GOOD: &[(&str, &str)] = &[
    ("", ""),
    (" ,;\n", ""),
    ("0", "0"),
    ("65535\n", "65535"),
    ("5432,6379", "5432,6379"),
    ("5432, 6379", "5432,6379"),
    ("6379 5432", "5432,6379"),
    ("\t80;443 ;; 81,\r\n", "80-81,443"),
    ("80\n443\n", "80,443"),
    ("8000 - 8002", "8000-8002"),
    ("1 3 -5 7- 8 8-8", "1,3-5,7-8"),
    ("1-9,5-12,13", "1-13"),
    ("80-90\0", "80-90"),
    ("all", "0-65535"),
    (" ALL\n", "0-65535"),
    ("80 All, 443", "0-65535"),
    ("0x50,0X01BB-0x1bc", "80,443-444"),
];
const BAD: &[&str] = &[
    "65536",
    "4294967376",
    "100000000000000000000080",
    "2-1",
    "-1",
    "1-",
    "1-,2",
    "1,-2",
    "1--2",
    "1-2-3",
    "+1",
    "0x+1",
    "0x",
    "0x10000",
    "00",
    "0443",
    "1,024",
    "1.5",
    "80:90",
    "80a",
    "http",
    "allall",
    "all-5",
    "1-all",
    "80,oops,443",
    "８０",
];

fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<String, BadList> {
    let mut ports = BTreeSet::new();
    let add = &mut |range| ports.extend(range);
    let mut parser = Parser::new(false);
    for piece in pieces {
        parser.feed(piece, add);
    }
    parser.finish(add)?;
    let mut text = String::new();
    write(&mut text, ports.into_iter()).unwrap();
    Ok(text)
}

fn assert_however_cut(list: &str, expected: Result<String, BadList>) {
    let bytes = list.as_bytes();
    for cut in 0..=bytes.len() {
        assert_eq!(parse([&bytes[..cut], &bytes[cut..]]), expected, "{list:?}");
    }
    assert_eq!(parse(bytes.chunks(1)), expected, "{list:?}");
}

#[test]
fn lists_as_people_type_them() {
    for (list, shown) in GOOD {
        assert_however_cut(list, Ok(shown.to_string()));
    }
}

#[test]
fn bad_lists_stay_bad_whatever_follows() {
    for list in BAD {
        assert_however_cut(list, Err(BadList));
        assert_however_cut(&format!("{list},22"), Err(BadList));
    }
}

#[test]
fn the_longest_list_reads_back() {
    let pairs = (0..u16::MAX).step_by(3).map(|n| format!("{n}-{}", n + 1));
    let list = pairs.collect::<Vec<_>>().join(",");
    assert_eq!(parse(list.as_bytes().chunks(1024)), Ok(list));
}
