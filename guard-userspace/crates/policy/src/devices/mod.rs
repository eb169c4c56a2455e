//! Maps the names of character devices to their numbers, by which the table matches them.

mod fixed;
mod inventory;
mod range;

pub(crate) use self::fixed::{
    CoreDevice, FAMILIES, FOUND_ON_SOME_HOSTS, core, core_named, fixed_number, may_be_terminal,
};
pub use self::{
    fixed::fixed_name,
    inventory::Inventory,
    range::{CONTROLLING_TERMINAL, DeviceRange},
};

#[cfg(test)]
mod tests {
    use guard_common::matcher::identity::Device;

    use super::*;

    #[test]
    fn fixed_names_and_numbers_lead_to_each_other() {
        for (name, major, minor) in [
            ("zero", 1, 5),
            ("tty63", 4, 63),
            ("ttyS0", 4, 64),
            ("console", 5, 1),
            ("pts/70000", 136, 70_000),
            ("input/mice", 13, 63),
            ("input/event3", 13, 67),
        ] {
            let device = Device::new(major, minor);
            assert_eq!(fixed_number(name), Some(device));
            assert_eq!(fixed_number(&format!("char/{major}:{minor}")), Some(device));
            assert_eq!(fixed_name(device).as_deref(), Some(name));
        }
        for name in ["tty64", "tty01", "tty+1", "rtc0", "char/0:1", "char/4:*"] {
            assert_eq!(fixed_number(name), None, "{name}");
        }
    }

    #[test]
    fn no_range_includes_the_controlling_terminal() {
        let range = DeviceRange::parse("5:*").unwrap();
        assert!(range.contains(Device::new(5, 1)) && !range.contains(CONTROLLING_TERMINAL));
        assert!(!range.contains(Device::new(6, 0)));
    }
}
