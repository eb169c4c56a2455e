//! Pods and containers: real cgroups and hooks, with a simulated API server and engine.

#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(feature = "kubernetes")]
mod node;
#[cfg(feature = "kubernetes")]
mod switches;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    let modules: [Vec<Case>; _] = [
        #[cfg(feature = "docker")]
        docker::cases(),
        #[cfg(feature = "kubernetes")]
        kubernetes::cases(),
        #[cfg(feature = "kubernetes")]
        switches::cases(),
    ];
    modules.into_iter().flatten().collect()
}
