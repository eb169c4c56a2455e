//! Finds the policies that compile together, when not all of them do.

use std::collections::BTreeMap;

use guard_error::Failure;
use guard_policy::model::Policy;

/// Why each policy was left out, by name.
type Refused = BTreeMap<String, Failure>;

pub struct Trial<'a, T, F> {
    compile: F,
    chosen: BTreeMap<&'a str, &'a Policy>,
    compiled: Option<T>,
    refused: Refused,
}

impl<'a, T, F: Fn(&[&Policy]) -> Result<T, Failure>> Trial<'a, T, F> {
    pub fn new(compile: F) -> Self {
        Self {
            compile,
            chosen: BTreeMap::new(),
            compiled: None,
            refused: Refused::new(),
        }
    }

    /// Each of `latest` replaces its namesake in `good`, if it fits. Earlier ones come first.
    pub fn run(
        mut self,
        good: &[&'a Policy],
        latest: &[&'a Policy],
    ) -> Result<(T, Refused), Failure> {
        if self.attempt(&[good, latest].concat()).is_err() {
            // With no object at all it must compile, or no object is to blame.
            self.attempt(&[])?;
            // What was in force goes first, so a newcomer cannot crowd it out.
            self.admit(good);
            self.refused.clear();
            self.admit(latest);
        }
        let compiled = self.compiled.map_or_else(|| (self.compile)(&[]), Ok)?;
        Ok((compiled, self.refused))
    }

    /// Halves a batch that fails, so one bad policy costs few compilations.
    fn admit(&mut self, batch: &[&'a Policy]) {
        let is_new = |policy: &&&Policy| self.chosen.get(policy.name.as_str()) != Some(*policy);
        let batch: Vec<_> = batch.iter().filter(is_new).copied().collect();
        if batch.is_empty() {
            return;
        }
        match (self.attempt(&batch), &batch[..]) {
            (Ok(()), _) => {}
            (Err(failure), [policy]) => _ = self.refused.insert(policy.name.clone(), failure),
            (Err(_), _) => {
                let (older, newer) = batch.split_at(batch.len() / 2);
                self.admit(older);
                self.admit(newer);
            }
        }
    }

    fn attempt(&mut self, batch: &[&'a Policy]) -> Result<(), Failure> {
        let mut chosen = self.chosen.clone();
        chosen.extend(batch.iter().map(|&policy| (policy.name.as_str(), policy)));
        self.compiled = Some((self.compile)(
            &chosen.values().copied().collect::<Vec<_>>(),
        )?);
        self.chosen = chosen;
        Ok(())
    }
}
