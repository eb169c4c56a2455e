//! The watch engine: it looks at a run's processes through `/proc`, and touches only a suspect.
//!
//! An accident takes gigabytes or minutes to do harm, so it need not be caught at its
//! first byte. The [`watcher`] takes a [`census`] of the run, and follows each [`member`]'s
//! [`activity`]. When one reads much, it lists its [`descriptors`] and makes an [`estimate`]
//! for each [`ruled_file`]. Past a limit, the [`tracer`] takes hold of the reading thread,
//! checks the estimate during a short [`probation`], and then fails the reads. A reader that
//! is [`untraceable`] can only be killed. In a [`stampede`], all are held before they are looked at.

mod activity;
mod alarms;
mod census;
mod descriptors;
mod estimate;
mod lateness;
mod member;
mod probation;
mod proof;
mod readers;
mod roots;
mod ruled_file;
mod stampede;
mod suspect;
mod tracer;
mod untraceable;
mod watcher;
mod witness;

use std::{io, sync::Arc};

use anyhow::Result;
use guard_engine::{Engine, Scope};

use self::{alarms::Alarms, proof::prove, witness::Witness};
pub use self::{lateness::late_rules, roots::Root, watcher::Watcher};
use crate::common::Run;

/// Returns once the engine has proven itself. The caller must have blocked all signals in
/// every thread, and must then drive the engine from one thread.
pub fn start(scope: Scope, id: u64, root: Root) -> Result<Box<dyn Engine>> {
    prove()?;
    Ok(Box::new(unproven(Arc::new(Run::new(scope, id)?), root)?))
}

/// A watcher for the descriptors that another engine cannot see.
pub fn unproven(run: Arc<Run>, root: Root) -> io::Result<Watcher> {
    Ok(Watcher::new(
        run,
        root,
        Some(Alarms::new()?),
        Witness::default(),
    ))
}
