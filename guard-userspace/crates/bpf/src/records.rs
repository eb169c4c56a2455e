//! Reads the records, folds and counts of lost findings that the programs leave in their maps.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use guard_common::abi::{
    control::Control,
    record::{FoldKey, Record, Total},
};

use crate::{
    format::v1,
    maps,
    maps::{Controls, Hash, MapSet, Plain},
};

pub enum RingItem {
    Finding(Box<Record>),
    Total(Total),
}

pub struct Records {
    ring: RingBuf<MapData>,
    folds: Hash<FoldKey, u64>,
    pub fold_capacity: u32,
    controls: Controls,
    /// See [`Control::Unwritten`].
    pub unwritten: i64,
    debug_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl Records {
    /// With `logging_program`, the programs' aya-log lines are passed on to the log.
    pub(super) fn open(maps: &MapSet, logging_program: Option<u32>) -> Result<Self> {
        let controls: Controls = maps.view("CONTROL")?;
        Ok(Self {
            unwritten: controls.get(Control::Unwritten)?.cast_signed(),
            ring: maps.view("RECORDS")?,
            folds: maps.view("FOLDS")?,
            fold_capacity: maps.capacity("FOLDS")?,
            controls,
            debug_log: logging_program
                .map(aya_log::EbpfLogger::init_from_id)
                .transpose()?,
        })
    }

    pub fn next(&mut self) -> Option<RingItem> {
        if let Some(log) = &mut self.debug_log {
            log.flush();
        }
        loop {
            let item = self.ring.next()?;
            if let Some(record) =
                (bytemuck::try_pod_read_unaligned(&item).ok()).or_else(|| v1::record(&item))
            {
                drop(item);
                self.add_unwritten(1);
                return Some(RingItem::Finding(Box::new(record)));
            }
            if let Ok(total) = bytemuck::try_pod_read_unaligned(&item) {
                return Some(RingItem::Total(total));
            }
        }
    }

    pub fn add_unwritten(&mut self, findings: i64) {
        if findings != 0 {
            self.unwritten += findings;
            let _ = (self.controls).set(Control::Unwritten, self.unwritten.cast_unsigned());
        }
    }

    pub fn fold_keys(&self) -> Vec<FoldKey> {
        maps::keys(&self.folds)
    }

    /// `None` if the kernel has no such fold.
    pub fn repeats(&self, key: FoldKey) -> Option<u64> {
        Some(self.folds.get(&Plain(key), 0).ok()?.0)
    }

    /// Only for a fold whose window has closed, since a program may still add to any other.
    pub fn remove_fold(&mut self, key: FoldKey, repeats: u64) {
        let _ = self.folds.remove(&Plain(key));
        self.add_unwritten(repeats.cast_signed());
    }

    /// The findings that the kernel has dropped since any guard last called this.
    pub fn take_lost(&mut self) -> Result<u64> {
        let lost = self.controls.get(Control::Lost)?;
        let new = lost.saturating_sub(self.controls.get(Control::LostReported)?);
        self.controls.set(Control::LostReported, lost)?;
        self.add_unwritten(new.cast_signed());
        Ok(new)
    }
}

/// Readable when a record is waiting.
impl AsFd for Records {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
