// SPDX-License-Identifier: GPL-2.0

//! Which drivers get inline sends, and which get workarounds. Their numbers come from the kernel's
//! own header.

use smc_protocol::ib::quirks::{inline_sizes, Quirks};

const HEADER: &str = "/usr/include/rdma/ib_user_ioctl_verbs.h";

/// The names in `enum rdma_driver_id`, by value.
fn drivers() -> Vec<String> {
    let header = std::fs::read_to_string(HEADER).expect(HEADER);
    let (_, rest) = header.split_once("enum rdma_driver_id {").unwrap();
    let (body, _) = rest.split_once('}').unwrap();
    let is_alias = |entry: &&str| entry.contains('=');
    let entries = body.split(',').filter(|entry| !is_alias(entry));
    let names = entries.filter_map(|entry| entry.trim().strip_prefix("RDMA_DRIVER_"));
    names.map(String::from).collect()
}

fn inlines(driver: usize) -> bool {
    inline_sizes(driver as u32).iter().any(|&size| size != 0)
}

#[test]
fn only_drivers_that_were_checked_inline() {
    // I40IW is irdma's first name.
    let checked = ["MLX5", "I40IW", "QEDR", "RXE", "ERDMA", "IONIC"];
    let drivers = drivers();
    for faulty in ["BNXT_RE", "HNS"] {
        assert!(drivers.iter().any(|name| name == faulty), "{faulty}");
    }
    for (number, name) in drivers.iter().enumerate() {
        assert_eq!(inlines(number), checked.contains(&name.as_str()), "{name}");
    }
}

#[test]
fn driver_of_a_later_kernel_does_not_inline() {
    assert!(!(22..256).any(inlines));
}

#[test]
fn every_driver_is_tried_without_inlining_last() {
    assert!((0..256).all(|driver| inline_sizes(driver).last() == Some(&0)));
}

#[test]
fn soft_roce_gets_its_workarounds() {
    let rxe = drivers().iter().position(|name| name == "RXE").unwrap();
    let all = Quirks {
        interrupt_self: true,
        fence_registrations: true,
        isolate_before_halt: true,
        halt_before_destroy: true,
        destroy_in_background: true,
        poll_for_failures: true,
        may_be_on_tunnel: true,
        lacks_interrupts: true,
        ..Quirks::default()
    };
    assert_eq!(Quirks::of(rxe as u32), all);
}

#[test]
fn only_the_drivers_that_need_one_get_a_workaround() {
    let drivers = drivers();
    for number in 0..256 {
        let name = drivers.get(number).map(String::as_str);
        let has_any = Quirks::of(number as u32) != Quirks::default();
        let needs_one = matches!(name, Some("RXE" | "ERDMA" | "MANA"));
        assert_eq!(has_any, needs_one, "{number}: {name:?}");
    }
}
