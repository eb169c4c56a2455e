//! Creates or reopens the maps, and gives typed views of them.

use std::{
    collections::HashMap,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, Map, MapData, MapError};
use aya_obj::{Object, generated::bpf_map_type::BPF_MAP_TYPE_LRU_HASH};
use guard_common::abi::control::Control;

use crate::{Capacities, syscall, syscall::MapShape};

/// The map that aya-log writes to, and finds by this name.
pub const LOG_MAP: &str = "AYA_LOGS";

/// The maps that outlive a set of programs, by their names in `guard-ebpf`.
pub struct MapSet(HashMap<String, MapData>);

impl MapSet {
    /// Reopens each map for which `pin_of` gives a path, and creates the others.
    pub fn open(
        object: &Object,
        capacities: Capacities,
        pin_of: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<Self> {
        let mut maps = HashMap::new();
        for (name, definition) in object.maps.iter().filter(|(name, _)| is_shared(name)) {
            let map = match pin_of(name) {
                Some(pin) => reopen(&pin, definition),
                None => create(name, definition, capacities),
            };
            let map = map.with_context(|| format!("cannot open the map {name}"))?;
            maps.insert(name.clone(), map);
        }
        Ok(Self(maps))
    }

    /// Every map, by the name of its pin.
    pub fn all(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        (self.0.iter()).map(|(name, map)| (name.as_str(), map.fd().as_fd()))
    }

    pub fn get(&self, name: &str) -> Result<&MapData> {
        self.0
            .get(name)
            .with_context(|| format!("there is no map {name}"))
    }

    /// A typed view with its own descriptor.
    pub fn view<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        let map = MapData::from_fd(self.get(name)?.fd().as_fd().try_clone_to_owned()?)?;
        Ok(Map::from_map_data(map)?.try_into()?)
    }

    pub fn capacity(&self, name: &str) -> Result<u32> {
        Ok(self.get(name)?.info()?.max_entries())
    }
}

/// Whether a map holds state that outlives one set of programs.
pub fn is_shared(name: &str) -> bool {
    !name.starts_with('.') && name != LOG_MAP
}

fn reopen(pin: &Path, definition: &aya_obj::Map) -> Result<MapData> {
    let map = MapData::from_pin(pin)?;
    let info = map.info()?;
    ensure!(
        (info.key_size(), info.value_size()) == (definition.key_size(), definition.value_size()),
        "its layout is not the one of its format version"
    );
    Ok(map)
}

/// An LRU map reserves this many free slots for each CPU, and evicts entries to do so.
const RESERVED_PER_CPU: u32 = 128;

fn create(name: &str, definition: &aya_obj::Map, capacities: Capacities) -> Result<MapData> {
    let mut shape = shape(definition);
    shape.max_entries = capacities.of_map(name).unwrap_or(shape.max_entries);
    if definition.map_type() == BPF_MAP_TYPE_LRU_HASH as u32 {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        shape.max_entries += RESERVED_PER_CPU * cpus.saturating_sub(1) as u32;
    }
    let template = (definition.inner())
        .map(|inner| syscall::create_map("rg_table", self::shape(&inner), None))
        .transpose()?;
    let kernel_name = format!("rg_{}", name.to_lowercase());
    let map = syscall::create_map(&kernel_name, shape, template.as_ref().map(AsFd::as_fd))?;
    Ok(MapData::from_fd(map)?)
}

/// A typed view of a pinned map.
pub fn view_pinned<T: TryFrom<Map, Error = MapError>>(path: &Path) -> Result<T> {
    let view = || Map::from_map_data(MapData::from_pin(path)?)?.try_into();
    view().with_context(|| format!("cannot open {}", path.display()))
}

pub fn shape(definition: &aya_obj::Map) -> MapShape {
    MapShape {
        map_type: definition.map_type(),
        key_size: definition.key_size(),
        value_size: definition.value_size(),
        max_entries: definition.max_entries(),
        flags: definition.map_flags(),
    }
}

/// Lets aya copy the structures of `guard-common`, which does not depend on aya.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises what `aya::Pod` asks: no padding, and any bytes are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub type Hash<K, V> = aya::maps::HashMap<MapData, Plain<K>, Plain<V>>;

/// The keys that a map holds now. If a key is removed meanwhile, the kernel starts over, so the
/// walk is bounded and repeats are dropped.
pub fn keys<K, V>(table: &Hash<K, V>) -> Vec<K>
where
    K: bytemuck::Pod + Eq + std::hash::Hash,
    V: bytemuck::Pod,
{
    const MAX_STEPS: usize = 1 << 22;
    let keys = table.keys().take(MAX_STEPS).map_while(Result::ok);
    let distinct: std::collections::HashSet<K> = keys.map(|key| key.0).collect();
    distinct.into_iter().collect()
}

/// The control array.
pub struct Controls(Array<MapData, u64>);

impl TryFrom<Map> for Controls {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        map.try_into().map(Self)
    }
}

impl Controls {
    pub fn get(&self, cell: Control) -> Result<u64> {
        Ok(self.0.get(&(cell as u32), 0)?)
    }

    pub fn set(&mut self, cell: Control, value: u64) -> Result<()> {
        Ok(self.0.set(cell as u32, value, 0)?)
    }
}
