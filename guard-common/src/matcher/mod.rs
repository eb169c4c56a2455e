//! Which policies apply to a process, which rules to a file, and which of their limits is reached.

pub mod flag;
pub mod identity;
pub mod keys;
pub mod lookup;
pub mod marks;
pub mod policy_set;
pub mod read_counter;
pub mod search;
pub mod selection;
pub mod table;
