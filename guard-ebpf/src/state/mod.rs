//! What the programs keep between runs: the maps, and the caches.

pub mod automaton;
pub mod cache;
pub mod cgroup;
pub mod files;
pub mod maps;
pub mod marks;
pub mod quota;
pub mod runs;
pub mod table;
