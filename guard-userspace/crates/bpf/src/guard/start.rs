//! Starts a guard, or takes over from a pinned one with no gap in enforcement.

use std::path::Path;

use anyhow::Result;
use aya_obj::Object;
use guard_common::abi::{control::Control, layout::KernelLayout};
use guard_control::status::Mechanism;
use guard_linux::process;
use guard_policy::tables::Compiled;

use super::BpfGuard;
use crate::{
    Capacities, bpffs,
    counters::AttachedCounters,
    format::v1,
    hook_points::KernelFunctions,
    hooks::Hooks,
    host, layout,
    maps::{Controls, MapSet},
    object,
    object::Programs,
    pause,
    pins::{PinnedMaps, Pins},
    quotas::Quotas,
    self_test::SelfTest,
    streams::MeasuringThread,
    tables::PolicyTables,
    tickets::Tickets,
};

#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// Where a daemon keeps its state. `exec` and `doctor` keep none.
    pub state_dir: Option<&'a Path>,
    pub persist: bool,
    pub capacities: Capacities,
}

impl BpfGuard {
    /// Loads, attaches and tests the programs. `initial` goes into force, unless an earlier guard's
    /// policies are pinned: those stay until [`apply`](Self::apply).
    pub fn start(settings: Settings, initial: &Compiled) -> Result<Self> {
        process::raise_memlock_limit();
        let btf = host::check()?;
        let kernel = (layout::describe(&btf)?, KernelFunctions::find(&btf));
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
        if let Some(PinnedMaps { maps, is_v1: true }) = &earlier {
            let old = v1::PinnedState::open(maps)?;
            guard.inherit(old.header())?;
            old.migrate(&guard.maps, &mut guard.tables, &mut guard.quotas)?;
        }
        guard.take_over(pins, earlier, settings.persist)
    }

    /// Attaches a new set of programs, which refuse but do not count yet.
    fn attach(
        settings: Settings,
        (mut layout, functions): (KernelLayout, KernelFunctions),
        earlier: Option<&PinnedMaps>,
        initial: &Compiled,
    ) -> Result<Self> {
        let object = object::parse()?;
        let (maps, capacities) = open_maps(&object, earlier, settings.capacities)?;
        let mut tables = PolicyTables::open(&maps)?;
        let quotas = Quotas::open(&maps, capacities, settings.state_dir.is_some())?;
        let (mut controls, mut tickets): (Controls, _) =
            (maps.view("CONTROL")?, Tickets::open(&maps)?);
        tickets.withdraw_all();
        if earlier.is_none() {
            controls.set(Control::Identity, process::random()?)?;
        }
        if tables.in_force.is_none() {
            tables.begin_with(&initial.words, &initial.selections_with([]))?;
        }
        if let Some(state_dir) = settings.state_dir {
            pause::publish(state_dir, maps.get("CONTROL")?.info()?.id(), &mut controls)?;
        }

        let predecessor = controls.get(Control::CountingInstance)? as u32;
        layout.instance = match earlier {
            // Each format counts in its own map, so during an upgrade both instances must count.
            Some(earlier) if earlier.is_v1 => predecessor.max(1),
            _ => predecessor.checked_add(1).unwrap_or(1),
        };
        let mut self_test = SelfTest {
            tickets,
            controls,
            instance: layout.instance,
        };
        let mut hooks = hooks_that_refuse(&object, &maps, &layout, &functions, &mut self_test)?;
        hooks.attach_rest()?;
        let mut guard = Self {
            _streams: MeasuringThread::start(&maps)?,
            maps,
            hooks,
            counters: AttachedCounters::default(),
            tables,
            quotas,
            self_test,
            pins: None,
        };
        let needs = guard.tables.in_force.unwrap_or_default();
        match earlier {
            Some(_) => guard.inherit(needs)?,
            None => guard.attach_needed(needs)?,
        }
        Ok(guard)
    }

    /// Replaces the earlier guard's programs, if any. On an error, those stay.
    fn take_over(mut self, pins: Pins, earlier: Option<PinnedMaps>, persist: bool) -> Result<Self> {
        if !persist && earlier.is_none() {
            return self.take_over_counting().map(|()| self);
        }
        // Old and new programs both enforce from here. Wherever this process dies, the counting
        // instance's programs are pinned, and the next guard removes the others.
        self.pins = Some(pins);
        let tested = self.pin().and_then(|_| self.take_over_counting());
        if let Some(pins) = &self.pins {
            match (&tested, earlier) {
                (Ok(()), _) if persist => {
                    pins.finish_upgrade()?;
                    pins.keep_only(self.self_test.instance.into())?;
                }
                (Err(_), Some(earlier)) => pins.remove_unfinished(Some(&earlier))?,
                _ => pins.remove()?,
            }
        }
        if !persist {
            self.pins = None;
            self.hooks.pin_in(None);
        }
        tested.map(|()| self)
    }

    /// Makes this instance the one that counts bytes, unless it fails the self-test of a cap.
    fn take_over_counting(&mut self) -> Result<()> {
        const CELL: Control = Control::CountingInstance;
        let test = &mut self.self_test;
        let predecessor = test.controls.get(CELL)?;
        test.controls.set(CELL, test.instance.into())?;
        let tested = test.cap().and_then(|result| Ok(result?));
        if tested.is_err() {
            test.controls.set(CELL, predecessor)?;
        }
        tested
    }
}

fn open_maps(
    object: &Object,
    earlier: Option<&PinnedMaps>,
    asked: Capacities,
) -> Result<(MapSet, Capacities)> {
    let Some(PinnedMaps { maps, is_v1 }) = earlier else {
        return Ok((MapSet::open(object, asked, |_| None)?, asked));
    };
    if *is_v1 {
        let fitted = v1::PinnedState::open(maps)?.fit(asked);
        let pin_of = |name: &str| v1::SHARED_MAPS.contains(&name).then(|| maps.join(name));
        return Ok((MapSet::open(object, fitted, pin_of)?, fitted));
    }
    let pinned = Capacities::of_pinned(maps)?;
    if pinned != asked {
        tracing::warn!(
            "the pinned tables keep their size of {} threads and {} open files: to resize them, run `readguard unload` first",
            pinned.threads,
            pinned.open_files
        );
    }
    let maps = MapSet::open(object, pinned, |name| Some(maps.join(name)))?;
    Ok((maps, pinned))
}

/// Attaches through BPF LSM if that passes the self-test of a denial, and else through `fmod_ret`.
fn hooks_that_refuse(
    object: &Object,
    maps: &MapSet,
    layout: &KernelLayout,
    functions: &KernelFunctions,
    self_test: &mut SelfTest,
) -> Result<Hooks> {
    let mut try_mechanism = |mechanism| {
        let programs = Programs::link(object.clone(), maps, layout)?;
        let hooks = Hooks::attach_for_self_test(programs, functions.clone(), mechanism)?;
        anyhow::Ok(self_test.denial()?.map(|()| hooks))
    };
    if functions.offers_lsm()
        && !host::lists_no_bpf_lsm()
        && let Ok(hooks) = try_mechanism(Mechanism::Lsm)?
    {
        return Ok(hooks);
    }
    Ok(try_mechanism(Mechanism::FmodRet)??)
}
