// SPDX-License-Identifier: GPL-2.0

#![no_main]

libfuzzer_sys::fuzz_target!(
    |bytes: &[u8]| smc_fuzz::returns::check(&mut smc_fuzz::Input::new(bytes))
);
