//! The gateway confines itself. `sandbox` has the test of what its filter and rules refuse.

use crate::world::*;
use std::fs;
use std::os::unix::fs::MetadataExt;

#[test]
fn the_gateway_is_filtered_has_no_privileges_and_cannot_be_read() {
    let world = World::new();
    let script = "curl -s http://a.example > /dev/null; echo asked; read";
    let seat = world.executing(&[], script).started();
    let keeper = children(seat.id())[0];
    // The keeper's other child, init, was started first.
    let gateway = *children(keeper).last().unwrap();
    let field = |pid: u32, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        u64::from_str_radix(value.trim(), 16).unwrap()
    };
    assert_eq!(field(gateway, "Seccomp_filters:"), field(keeper, "Seccomp_filters:") + 1);
    assert_eq!([field(gateway, "NoNewPrivs:"), field(gateway, "CapPrm:")], [1, 0]);
    if fs::metadata("/proc/self/environ").unwrap().uid() != 0 {
        let is_readable = |pid| fs::read(format!("/proc/{pid}/environ")).is_ok();
        assert_eq!([keeper, gateway].map(is_readable), [true, false]);
    }
    go_on(seat).ok();
}

#[test]
fn the_program_is_at_another_address_each_time() {
    let world = World::new();
    let address = || {
        let seat = world.executing(&[], "echo started; read").started();
        let maps = fs::read_to_string(format!("/proc/{}/maps", seat.id())).unwrap();
        go_on(seat).ok();
        maps.lines().find(|line| line.ends_with("/seatbox")).unwrap().to_owned()
    };
    assert_ne!(address(), address());
}
