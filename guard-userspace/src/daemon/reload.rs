//! Replaces the policies in force.

use super::{Config, Daemon, enforcer};
use crate::{
    error::Failure,
    policy::{self, Diagnostics, Loaded, model::Policy},
    sys::{host, process},
};

/// A cluster brings its own policies, so there the built-in default does not apply.
pub fn load_files(config: &Config) -> Result<Loaded, Diagnostics> {
    if config.kubernetes.is_some() && config.policy_paths.is_empty() {
        return Ok(Loaded {
            policies: Vec::new(),
            warnings: Diagnostics::default(),
        });
    }
    policy::load(&config.policy_paths)
}

impl Daemon<'_> {
    pub(super) fn reload(&mut self) {
        let loaded = load_files(self.config).map_err(|errors: Diagnostics| errors.summary());
        self.reload_error = loaded
            .and_then(|loaded| {
                loaded
                    .warnings
                    .to_string()
                    .lines()
                    .for_each(|line| tracing::warn!("{line}"));
                self.apply(loaded.policies)
            })
            .err();
        match &self.reload_error {
            None => tracing::info!("reloaded: {}", self.enforcer.summary()),
            Some(failure) => tracing::error!(
                "the policies in force stay, since the new ones are refused: {failure}"
            ),
        }
    }

    /// A watchdog driver gets its device number only when it loads.
    pub(super) fn follow_devices(&mut self) {
        if host::watchdog_major() != self.enforcer.watchdog_major()
            && let Err(failure) = self.apply(self.files.clone())
        {
            tracing::error!("a new watchdog is not guarded: {failure}");
        }
    }

    /// Puts these files' policies in force, along with the cluster's.
    pub(super) fn apply(&mut self, files: Vec<Policy>) -> Result<(), Failure> {
        let prepare = |policies: &[Policy]| enforcer::prepare(policies, self.config);
        if !self.may_switch() {
            prepare(&files)?;
            self.files = files;
            return Ok(());
        }
        let prepared = match &mut self.containers.cluster {
            Some(cluster) => cluster.resolve(&files, prepare)?,
            None => prepare(&files)?,
        };
        // The names of older policies are about to be forgotten.
        if self.enforcer.has_applied() {
            self.pump();
        }
        self.enforcer
            .apply(prepared, &mut self.containers.registry)
            .map_err(|error| Failure::from_error(&error))?;
        self.files = files;
        self.learn_names();
        process::release_free_memory();
        Ok(())
    }

    fn learn_names(&mut self) {
        self.pipeline.learn(
            &self.enforcer.compiled().policies,
            self.enforcer.watchdog_major(),
        );
    }
}
