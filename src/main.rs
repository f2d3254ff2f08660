#![cfg_attr(not(test), no_main)]

#[cfg(not(test))]
dual::entry_point!();
