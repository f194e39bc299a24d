//! docs/troubleshooting.md has a row with a fix for each reason, and for nothing else.

use smc_protocol::clc::Reason;

const SOURCE: &str = include_str!("../../../clc/reason.rs");
const PAGE: &str = include_str!("../../../docs/troubleshooting.md");

fn reason(hex: &str) -> Reason {
    Reason(u32::from_str_radix(&hex.replace('_', ""), 16).expect(hex))
}

fn defined() -> Vec<Reason> {
    let rests = SOURCE.split(" = 0x").skip(1);
    let codes = rests.map(|rest| rest.split_once(':').unwrap().0);
    codes.map(reason).collect()
}

/// Returns each row's reason, and its other cells.
fn rows() -> Vec<(Reason, Vec<&'static str>)> {
    let rows = PAGE.lines().filter_map(|line| line.strip_prefix("| `0x"));
    rows.map(|row| {
        let (code, cells) = row.split_once("` |").expect(row);
        let cells = cells.split_terminator('|').map(str::trim);
        (reason(code), cells.collect())
    })
    .collect()
}

#[test]
fn each_reason_has_one_row() {
    let (defined, rows) = (defined(), rows());
    assert!(defined.contains(&Reason::MEMORY) && defined.contains(&Reason::MEMORY_LIMIT));
    for reason in defined {
        let count = rows.iter().filter(|row| row.0 == reason).count();
        assert_eq!(count, 1, "rows for {:#010x}: {}", reason.0, reason.text());
    }
}

#[test]
fn each_row_has_the_words_that_smcctl_prints_and_a_fix() {
    for (reason, cells) in rows() {
        let [words, .., fix] = cells[..] else {
            panic!("{:#010x} has too few cells", reason.0);
        };
        assert_eq!(words.to_lowercase(), reason.text().to_lowercase());
        assert!(!fix.is_empty(), "{:#010x} has no fix", reason.0);
    }
}
