//! Brings a guard up, or takes over from a pinned one without a gap.

use std::path::Path;

use anyhow::Result;
use aya_obj::Object;
use guard_common::abi::{control::Control, layout::Layout};
use guard_control::status::Mechanism;
use guard_linux::process;
use guard_policy::tables::Compiled;

use super::Guard;
use crate::{
    Capacities, bpffs,
    format::v1,
    gauges::Gauges,
    hook_points::Functions,
    hooks::Hooks,
    host, layout,
    maps::{Controls, MapSet},
    meters::Meters,
    object,
    object::Programs,
    pins::{Earlier, Pins},
    proof::Prover,
    shares::Shares,
    switch,
    tables::Tables,
    tickets::Tickets,
};

#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// Where a daemon keeps its state. `exec` and `doctor` keep none.
    pub state_dir: Option<&'a Path>,
    pub persist: bool,
    pub capacities: Capacities,
}

impl Guard {
    /// Loads, attaches and proves the hooks. `initial` goes into force, unless
    /// an earlier guard's policies are pinned: those stay until [`apply`](Self::apply).
    pub fn start(settings: Settings, initial: &Compiled) -> Result<Self> {
        process::raise_memlock_limit();
        let btf = host::check()?;
        let kernel = (layout::describe(&btf)?, Functions::find(&btf));
        drop(btf);
        if settings.persist {
            bpffs::check_durable()?;
        }
        let Some(mut pins) = settings.state_dir.map(Pins::of) else {
            let mut guard = Self::attach(settings, kernel, None, initial)?;
            return guard.take_over_counting().map(|()| guard);
        };
        pins.lock()?;
        let earlier = pins.earlier()?;
        pins.remove_unfinished(earlier.as_ref())?;
        let mut guard = Self::attach(settings, kernel, earlier.as_ref(), initial)?;
        if let Some(Earlier { maps, is_v1: true }) = &earlier {
            let old = v1::State::open(maps)?;
            guard.inherit(old.header())?;
            old.carry_over(&guard.maps, &mut guard.tables, &mut guard.shares)?;
        }
        guard.take_over(pins, earlier, settings.persist)
    }

    /// Attaches a new set of programs, which refuse but do not count yet.
    fn attach(
        settings: Settings,
        (mut layout, functions): (Layout, Functions),
        earlier: Option<&Earlier>,
        initial: &Compiled,
    ) -> Result<Self> {
        let object = object::parse()?;
        let (maps, capacities) = open_maps(&object, earlier, settings.capacities)?;
        let mut tables = Tables::open(&maps)?;
        let shares = Shares::open(&maps, capacities, settings.state_dir.is_some())?;
        let (mut controls, mut tickets): (Controls, _) =
            (maps.view("CONTROL")?, Tickets::open(&maps)?);
        tickets.void_all();
        if earlier.is_none() {
            controls.set(Control::Identity, process::random()?)?;
        }
        if tables.in_force.is_none() {
            tables.begin_with(&initial.words, &initial.selections_with([]))?;
        }
        if let Some(state_dir) = settings.state_dir {
            switch::publish(state_dir, maps.get("CONTROL")?.info()?.id(), &mut controls)?;
        }

        let predecessor = controls.get(Control::Owner)? as u32;
        layout.instance = match earlier {
            // Each version counts in its own map, so during an upgrade both must own the counting.
            Some(earlier) if earlier.is_v1 => predecessor.max(1),
            _ => predecessor.checked_add(1).unwrap_or(1),
        };
        let mut prover = Prover {
            tickets,
            controls,
            instance: layout.instance,
        };
        let mut hooks = hooks_that_refuse(&object, &maps, &layout, &functions, &mut prover)?;
        hooks.complete()?;
        let mut guard = Self {
            _gauges: Gauges::start(&maps)?,
            maps,
            hooks,
            meters: Meters::default(),
            tables,
            shares,
            prover,
            pins: None,
        };
        let needs = guard.tables.in_force.unwrap_or_default();
        match earlier {
            Some(_) => guard.inherit(needs)?,
            None => guard.provide(needs)?,
        }
        Ok(guard)
    }

    /// Replaces the earlier guard's programs, if any. On an error, those stay.
    fn take_over(mut self, pins: Pins, earlier: Option<Earlier>, persist: bool) -> Result<Self> {
        if !persist && earlier.is_none() {
            return self.take_over_counting().map(|()| self);
        }
        // Old and new programs both enforce from here. Wherever this process
        // dies, the owner's are pinned, and the next guard removes the others.
        self.pins = Some(pins);
        let proven = self.pin().and_then(|_| self.take_over_counting());
        if let Some(pins) = &self.pins {
            match (&proven, earlier) {
                (Ok(()), _) if persist => {
                    pins.finish_upgrade()?;
                    pins.keep_only(self.prover.instance.into())?;
                }
                (Err(_), Some(earlier)) => pins.remove_unfinished(Some(&earlier))?,
                _ => pins.remove()?,
            }
        }
        if !persist {
            self.pins = None;
            self.hooks.pin_in(None);
        }
        proven.map(|()| self)
    }

    /// Makes this instance the one that counts bytes, unless it fails to prove a cap.
    fn take_over_counting(&mut self) -> Result<()> {
        let prover = &mut self.prover;
        let predecessor = prover.controls.get(Control::Owner)?;
        prover
            .controls
            .set(Control::Owner, prover.instance.into())?;
        let proven = prover.cap().and_then(|proof| Ok(proof?));
        if proven.is_err() {
            prover.controls.set(Control::Owner, predecessor)?;
        }
        proven
    }
}

fn open_maps(
    object: &Object,
    earlier: Option<&Earlier>,
    asked: Capacities,
) -> Result<(MapSet, Capacities)> {
    let Some(Earlier { maps, is_v1 }) = earlier else {
        return Ok((MapSet::create(object, asked)?, asked));
    };
    if *is_v1 {
        let fitted = v1::State::open(maps)?.fit(asked);
        let is_kept = |name: &str| v1::SHARED_MAPS.contains(&name);
        return Ok((MapSet::reopen(object, maps, fitted, is_kept)?, fitted));
    }
    let pinned = Capacities::of_pinned(maps)?;
    if pinned != asked {
        tracing::warn!(
            "the pinned tables keep their size of {} threads and {} open files: to resize them, run `readguard unload` first",
            pinned.threads,
            pinned.open_files
        );
    }
    Ok((MapSet::reopen(object, maps, pinned, |_| true)?, pinned))
}

/// Attaches through BPF LSM, or else through the fallback, whichever denies the probe.
fn hooks_that_refuse(
    object: &Object,
    maps: &MapSet,
    layout: &Layout,
    functions: &Functions,
    prover: &mut Prover,
) -> Result<Hooks> {
    let mut try_out = |mechanism| {
        let programs = Programs::link(object.clone(), maps, layout)?;
        let hooks = Hooks::try_out(programs, functions.clone(), mechanism)?;
        anyhow::Ok(prover.denial()?.map(|()| hooks))
    };
    if functions.offers_lsm()
        && !host::lists_no_bpf_lsm()
        && let Ok(hooks) = try_out(Mechanism::Lsm)?
    {
        return Ok(hooks);
    }
    Ok(try_out(Mechanism::FmodRet)??)
}
