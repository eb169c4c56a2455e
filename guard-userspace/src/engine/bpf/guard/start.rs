//! Brings a guard up, or takes over from a pinned one without a gap.

use std::{fs::File, path::Path};

use anyhow::Result;
use aya_obj::Object;
use guard_common::{control::Control, layout::Layout};

use super::Guard;
use crate::{
    control::status::Mechanism,
    engine::bpf::{
        Capacities,
        hook_points::Functions,
        hooks::Hooks,
        host, layout,
        maps::{Controls, MapSet},
        object::{self, Programs},
        pins::{self, Pins},
        proof::Prover,
        switch,
        tables::Tables,
        tickets::Tickets,
    },
    engine::probe::NOT_ENFORCED,
    error::Failure,
    policy::tables::Compiled,
    sys::process,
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
        let (mut layout, functions) = (layout::describe(&btf)?, Functions::find(&btf));
        drop(btf);
        if settings.persist {
            pins::check_durable()?;
        }

        let pins = settings.state_dir.map(Pins::of);
        let (mut pin_lock, pinned_maps) = match &pins {
            Some(pins) => (pins.lock(false)?, pins.maps()?),
            None => (None, None),
        };
        let object = object::parse()?;
        let maps = match &pinned_maps {
            Some(folder) => MapSet::reopen(&object, folder, settings.capacities)?,
            None => MapSet::create(&object, settings.capacities)?,
        };
        let (mut tables, mut tickets) = (Tables::open(&maps)?, Tickets::open(&maps)?);
        let mut controls: Controls = maps.view("CONTROL")?;
        if tables.in_force.is_none() {
            controls.set(Control::Identity, process::random()?)?;
            tables.switch(initial.words.clone(), &initial.selections_with([]))?;
        }
        let predecessor = controls.get(Control::Owner)?;
        if let (Some(state_dir), Some(pins)) = (settings.state_dir, &pins) {
            switch::publish(state_dir, maps.get("CONTROL")?.info()?.id(), &mut controls)?;
            pins.keep_only(predecessor)?;
        }

        layout.instance = (predecessor as u32).checked_add(1).unwrap_or(1);
        let mut prover = Prover {
            tickets: &mut tickets,
            controls: &mut controls,
            instance: layout.instance,
        };
        let mut hooks = hooks_that_refuse(&object, &maps, &layout, &functions, &mut prover)?;
        hooks.provide(tables.in_force.map(|table| table.needs).unwrap_or_default())?;

        let is_resumed = pinned_maps.is_some();
        match &pins {
            Some(pins) if settings.persist || is_resumed => {
                if !is_resumed {
                    pin_lock = pin_afresh(pins, pin_lock, &maps)?;
                }
                // Old and new programs both enforce from here. Wherever this process
                // dies, the owner's are pinned, and the next guard removes the others.
                hooks.pin(pins.folder_for_links(layout.instance)?)?;
                let proven = take_over_counting(&mut prover, predecessor);
                match (proven.is_ok(), settings.persist, is_resumed) {
                    (true, true, _) => pins.keep_only(layout.instance.into())?,
                    (false, _, true) => pins.keep_only(predecessor)?,
                    _ => pins.remove()?,
                }
                if !settings.persist {
                    hooks.stop_pinning();
                }
                proven?;
            }
            _ => take_over_counting(&mut prover, predecessor)?,
        }
        Ok(Self {
            maps,
            hooks,
            tables,
            tickets,
            controls,
            _pin_lock: pin_lock,
        })
    }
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
        prover.denial().map(|()| hooks)
    };
    if functions.offers_lsm() && !host::lists_no_bpf_lsm() {
        match try_out(Mechanism::Lsm) {
            Err(error) if Failure::from_error(&error).code == NOT_ENFORCED => {}
            settled => return settled,
        }
    }
    try_out(Mechanism::FmodRet)
}

fn pin_afresh(pins: &Pins, lock: Option<File>, maps: &MapSet) -> Result<Option<File>> {
    let lock = if lock.is_some() {
        lock
    } else {
        pins.lock(true)?
    };
    pins.pin_maps(maps)?;
    Ok(lock)
}

/// Makes this instance the one that counts bytes, unless it fails to prove a cap.
fn take_over_counting(prover: &mut Prover, predecessor: u64) -> Result<()> {
    prover
        .controls
        .set(Control::Owner, prover.instance.into())?;
    let proven = prover.cap();
    if proven.is_err() {
        prover.controls.set(Control::Owner, predecessor)?;
    }
    proven
}
