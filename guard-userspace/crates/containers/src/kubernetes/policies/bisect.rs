//! Finds the policies that compile together, when not all of them do.

use std::collections::BTreeMap;

use guard_error::Failure;
use guard_policy::model::Policy;

type PoliciesByName<'a> = BTreeMap<&'a str, &'a Policy>;

pub struct Bisection<'a, T> {
    chosen: PoliciesByName<'a>,
    /// The result of compiling `chosen`.
    pub compiled: T,
    /// Why each policy was left out, by name.
    pub refused: BTreeMap<String, Failure>,
}

impl<'a, T> Bisection<'a, T> {
    /// Each of `latest` replaces the version of it in `good`, if it fits. Earlier ones have priority.
    pub fn run(
        good: &[&'a Policy],
        latest: &[&'a Policy],
        compile: impl Fn(&PoliciesByName) -> Result<T, Failure>,
    ) -> Result<Self, Failure> {
        let start_with = |chosen| {
            compile(&chosen).map(|compiled| Self {
                chosen,
                compiled,
                refused: BTreeMap::new(),
            })
        };
        start_with(by_name(&[good, latest].concat())).or_else(|_| {
            // If it fails with no object at all, no object is to blame.
            let mut search = start_with(BTreeMap::new())?;
            // What was in force goes first, so that a new policy cannot displace it.
            search.add(good, &compile);
            search.refused.clear();
            search.add(latest, &compile);
            Ok(search)
        })
    }

    /// Halves a batch that fails, so one bad policy costs few compilations.
    fn add(
        &mut self,
        batch: &[&'a Policy],
        compile: &impl Fn(&PoliciesByName) -> Result<T, Failure>,
    ) {
        let is_new = |policy: &&&Policy| self.chosen.get(policy.name.as_str()) != Some(*policy);
        let batch: Vec<_> = batch.iter().filter(is_new).copied().collect();
        if batch.is_empty() {
            return;
        }
        let mut chosen = self.chosen.clone();
        chosen.extend(by_name(&batch));
        match (compile(&chosen), &batch[..]) {
            (Ok(compiled), _) => (self.chosen, self.compiled) = (chosen, compiled),
            (Err(failure), [policy]) => _ = self.refused.insert(policy.name.clone(), failure),
            (Err(_), _) => {
                let (older, newer) = batch.split_at(batch.len() / 2);
                self.add(older, compile);
                self.add(newer, compile);
            }
        }
    }
}

fn by_name<'a>(policies: &[&'a Policy]) -> PoliciesByName<'a> {
    policies.iter().map(|&it| (it.name.as_str(), it)).collect()
}
