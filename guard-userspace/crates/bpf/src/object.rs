//! The compiled programs, linked against a set of maps and ready to load.

use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya_obj::{Function, Object, btf::BtfFeatures, generated::bpf_attach_type};
use guard_common::abi::layout::KernelLayout;
use guard_linux::process;

use crate::{
    host, layout,
    maps::{self, LOG_MAP, MapSet},
    syscall,
};

pub fn parse() -> Result<Object> {
    let mut object = Object::parse(aya::include_bytes_aligned!("../guard.bpf.o"))?;
    // aya leaves each function with room for its whole section's line numbers, about 9 MB in all.
    // That must be gone before the maps and programs count against the same memory limit.
    for function in object.functions.values_mut() {
        function.line_info.line_info = function.line_info.line_info.to_vec();
    }
    process::release_free_memory();
    Ok(object)
}

pub struct Programs {
    code: HashMap<String, Function>,
    btf: OwnedFd,
    /// The maps that belong to these programs alone, kept for later loads.
    _private_maps: Vec<OwnedFd>,
}

impl Programs {
    pub fn link(mut object: Object, shared: &MapSet, layout: &KernelLayout) -> Result<Self> {
        // At level 0 the verifier drops the logging as dead code.
        let log_level = [if logs() { u8::MAX } else { 0 }];
        object.patch_map_data(HashMap::from([
            ("LAYOUT", (bytemuck::bytes_of(layout), true)),
            ("AYA_LOG_LEVEL", (&log_level[..], true)),
        ]))?;
        let as_in_5_10 = BtfFeatures::new(true, true, true, false, false, false, false, false);
        let btf = object
            .fixup_and_sanitize_btf(&as_in_5_10)?
            .context("the hooks have no BTF")?;
        let btf = syscall::load_btf(&btf.to_bytes()).context("cannot load the hooks' BTF")?;

        for function in object.functions.values_mut() {
            layout::complete_loads(&mut function.instructions, layout)?;
        }

        let definitions = std::mem::take(&mut object.maps);
        let (mut private_maps, mut relocations) = (Vec::new(), Vec::new());
        for (name, definition) in &definitions {
            let fd = match shared.get(name) {
                Ok(map) => map.fd().as_fd().as_raw_fd(),
                Err(_) => {
                    let map = private_map(name, definition)?;
                    private_maps.push_mut(map).as_raw_fd()
                }
            };
            relocations.push((name.as_str(), fd, definition));
        }
        let text = object
            .functions
            .keys()
            .map(|&(section, _)| section)
            .collect();
        object.relocate_maps(relocations.into_iter(), &text)?;
        object.relocate_calls(&text)?;

        let Object {
            programs,
            mut functions,
            ..
        } = object;
        let code = programs
            .into_iter()
            .filter_map(|(name, program)| Some((name, functions.remove(&program.function_key())?)))
            .collect();
        Ok(Self {
            code,
            btf,
            _private_maps: private_maps,
        })
    }

    pub fn load(&self, name: &str, attach_type: bpf_attach_type, function: u32) -> Result<OwnedFd> {
        let code = self
            .code
            .get(name)
            .with_context(|| format!("there is no program {name}"))?;
        syscall::load_program(code, self.btf.as_fd(), attach_type, function)
            .map_err(|rejected| host::load_failure(name, &rejected).into())
    }
}

/// Whether the programs' aya-log lines were asked for.
pub fn logs() -> bool {
    tracing::enabled!(tracing::Level::TRACE)
}

fn private_map(name: &str, definition: &aya_obj::Map) -> Result<OwnedFd> {
    let mut shape = maps::shape(definition);
    if name == LOG_MAP {
        shape.max_entries = 4 * rustix::param::page_size() as u32;
        syscall::create_map(name, shape, None)
    } else {
        syscall::create_frozen_array("rg_globals", shape, definition.data())
    }
    .with_context(|| format!("cannot create the map {name}"))
}
