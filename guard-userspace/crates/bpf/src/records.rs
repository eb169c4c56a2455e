//! Reads what the hooks report.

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

pub enum Message {
    Finding(Box<Record>),
    Total(Total),
}

pub struct Records {
    ring: RingBuf<MapData>,
    folds: Hash<FoldKey, u64>,
    pub fold_capacity: u32,
    controls: Controls,
    in_hand: i64,
    debug_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl Records {
    /// With `logging_program`, the hooks' debug lines are passed on to the log.
    pub(super) fn open(maps: &MapSet, logging_program: Option<u32>) -> Result<Self> {
        let controls: Controls = maps.view("CONTROL")?;
        Ok(Self {
            in_hand: controls.get(Control::InHand)?.cast_signed(),
            ring: maps.view("RECORDS")?,
            folds: maps.view("FOLDS")?,
            fold_capacity: maps.capacity("FOLDS")?,
            controls,
            debug_log: logging_program
                .map(aya_log::EbpfLogger::init_from_id)
                .transpose()?,
        })
    }

    pub fn next(&mut self) -> Option<Message> {
        if let Some(log) = &mut self.debug_log {
            log.flush();
        }
        loop {
            let item = self.ring.next()?;
            if let Some(record) =
                (bytemuck::try_pod_read_unaligned(&item).ok()).or_else(|| v1::record(&item))
            {
                drop(item);
                self.add_in_hand(1);
                return Some(Message::Finding(Box::new(record)));
            }
            if let Ok(total) = bytemuck::try_pod_read_unaligned(&item) {
                return Some(Message::Total(total));
            }
        }
    }

    /// See [`Control::InHand`].
    pub fn in_hand(&self) -> i64 {
        self.in_hand
    }

    pub fn add_in_hand(&mut self, findings: i64) {
        if findings != 0 {
            self.in_hand += findings;
            let _ = (self.controls).set(Control::InHand, self.in_hand.cast_unsigned());
        }
    }

    pub fn fold_keys(&self) -> Vec<FoldKey> {
        maps::keys(&self.folds)
    }

    pub fn is_folding(&self, key: FoldKey) -> bool {
        self.folds.get(&Plain(key), 0).is_ok()
    }

    pub fn repeats(&self, key: FoldKey) -> u64 {
        self.folds
            .get(&Plain(key), 0)
            .map_or(0, |repeats| repeats.0)
    }

    /// Only for a fold whose window has closed: a hook may still be adding to any other.
    pub fn remove_fold(&mut self, key: FoldKey, repeats: u64) {
        let _ = self.folds.remove(&Plain(key));
        self.add_in_hand(repeats.cast_signed());
    }

    /// The findings that the kernel dropped since the last call, by any guard.
    pub fn take_lost(&mut self) -> Result<u64> {
        let (lost, reported) = (
            self.controls.get(Control::Lost)?,
            self.controls.get(Control::LostReported)?,
        );
        self.controls.set(Control::LostReported, lost)?;
        self.add_in_hand(lost.saturating_sub(reported).cast_signed());
        Ok(lost.saturating_sub(reported))
    }
}

/// Readable when a record is waiting.
impl AsFd for Records {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
