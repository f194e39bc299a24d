// SPDX-License-Identifier: GPL-2.0

//! EIDs, prefixes, buffer sizes, reasons and the shared helpers.

mod support;

use smc_protocol::clc::*;
use smc_protocol::wire::{Instant, List};
use support::*;

#[test]
fn an_eid_is_padded_with_blanks() {
    assert_eq!(eid("A-1.B").as_bytes()[..], hex("'A-1.B"));
    assert_eq!(eid("9   "), eid("9"));
    assert_eq!(eid(&"Z".repeat(32)).as_bytes(), &[b'Z'; 32]);
}

#[test]
fn the_partitions_of_an_s390_machine_share_its_system_eid() {
    let expected = eid("IBM-SYSZ-ISMSEID00000000A0F73931");
    assert_eq!(Eid::of_s390(0x01_a0f7, 0x3931), expected);
    assert_eq!(Eid::of_s390(0x2c_a0f7, 0x3931), expected);
    assert_eq!(
        Eid::of_s390(0xb, 0x8562),
        eid("IBM-SYSZ-ISMSEID00000000000B8562")
    );
}

#[test]
fn bad_eids_are_refused() {
    let too_long = "Z".repeat(33);
    for text in [
        "", " ", " A", "A B", "a", "Ab", "-A", ".A", "A_", "A\0", &too_long,
    ] {
        assert_eq!(Eid::parse(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn an_eid_has_the_kernels_character_classes() {
    assert!(Eid::parse(b"\xc4\t\xa0").is_some());
    assert!(Eid::parse(b"\xd7").is_none() && Eid::parse(b"\xdf").is_none());
}

#[test]
fn a_prefix_drops_its_host_bits() {
    assert_eq!(prefix("192.0.2.200/25").address, address("192.0.2.128"));
    assert_eq!(prefix("192.0.2.200/0").address, address("0.0.0.0"));
    assert_eq!(prefix("192.0.2.200/99"), prefix("192.0.2.200/32"));
    assert_eq!(
        prefix("fd00:0:0:ff::1/61").address,
        address("fd00:0:0:f8::")
    );
    assert_eq!(prefix("fd00::1/0"), Prefix::default());
    assert_eq!(prefix("::1/128").address, address("::1"));
}

#[test]
fn a_prefix_contains_only_addresses_of_its_family() {
    assert!(prefix("192.0.2.0/24").contains(address("192.0.2.255")));
    assert!(!prefix("192.0.2.0/24").contains(address("192.0.3.0")));
    assert!(prefix("::/0").contains(address("fd00::1")));
    assert!(!prefix("::/0").contains(address("192.0.2.1")));
    assert!(!prefix("0.0.0.0/0").contains(address("fd00::1")));
}

#[test]
fn subnets_include_only_the_same_network() {
    let subnets = Subnets::V4(prefix("192.0.2.0/24"));
    assert!(subnets.includes(prefix("192.0.2.9/24")));
    for other in ["192.0.2.0/25", "192.0.2.0/23", "192.0.3.0/24", "::/24"] {
        assert!(!subnets.includes(prefix(other)), "{other}");
    }
}

#[test]
fn a_buffer_size_rounds_up_to_its_limit() {
    let rounded = |bytes, max| BufferSize::at_least(bytes, max).bytes();
    assert_eq!(rounded(0, BufferSize::MAX_RDMA), 16 << 10);
    assert_eq!(rounded(16 << 10, BufferSize::MAX_RDMA), 16 << 10);
    assert_eq!(rounded((16 << 10) + 1, BufferSize::MAX_RDMA), 32 << 10);
    assert_eq!(rounded(u32::MAX, BufferSize::MAX_RDMA), 512 << 10);
    assert_eq!(rounded(u32::MAX, BufferSize::MAX_ISM), 1 << 20);
}

#[test]
fn a_buffer_size_halves_down_to_16_kib() {
    let sizes = std::iter::successors(Some(BufferSize::MAX_ISM), |size| size.smaller());
    let kib: Vec<_> = sizes.map(|size| size.bytes() >> 10).collect();
    assert_eq!(kib, [1024, 512, 256, 128, 64, 32, 16]);
}

#[test]
fn elements_count_from_one_and_must_not_wrap() {
    let at = |address, element| {
        RdmaBuffer {
            address,
            element,
            ..rdma_buffer()
        }
        .element_address()
    };
    assert_eq!(at(0x1000, 0), None);
    assert_eq!(at(0x1000, 1), Some(0x1000));
    assert_eq!(at(0x1000, 255), Some(0x1000 + 254 * (512 << 10)));
    assert_eq!(at(u64::MAX - 100, 1), None);
    assert_eq!(at(u64::MAX - (600 << 10), 2), None);
}

#[test]
fn any_reason_has_words() {
    assert_eq!(Reason(0x0301_0000).text(), "the peer does not offer SMC");
    assert_eq!(Reason(0x1234_5678).text(), "unknown reason");
}

#[test]
fn a_full_list_refuses_more() {
    let mut list = List::<u8, 2>::default();
    assert_eq!([1, 2, 3].map(|n| list.push(n)), [true, true, false]);
    assert_eq!(*list, [1, 2]);
}

#[test]
fn time_saturates() {
    assert_eq!(Instant(5).after(6), Instant(11));
    assert_eq!(Instant(u64::MAX - 1).after(6), Instant(u64::MAX));
}
