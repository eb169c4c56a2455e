//! Measures the harm that a stream does to memory and disks. It does so just before each read is
//! judged, so the measurement is never stale.

use bytemuck::Zeroable;
use guard_common::{
    limits::{
        open_file::OpenFile,
        stream::{Harm, MeasureRequest, Measurement},
        usage::Kind,
    },
    matcher::table::extension,
};
use guard_harm::{Resources, StreamMonitor};
use guard_linux::host::monotonic_ns;

use super::run::MatchedRules;

#[derive(Default)]
pub struct HarmTracker {
    /// Boxed, because most open files never become a stream.
    monitor: Option<Box<StreamMonitor>>,
    /// Whether to measure from the first byte, and not only once the file is read in bulk.
    pub measures_from_start: bool,
}

impl HarmTracker {
    /// Updates the harm levels in `open`, before process `pid` reads `len` more bytes.
    pub fn measure(
        &mut self,
        open: &OpenFile,
        pid: u32,
        len: u64,
        matches: &[MatchedRules],
        resources: &Resources,
    ) {
        open.follow_stream(monotonic_ns());
        let (stream, bytes) = (&open.stream, open.bytes.get());
        if !stream.is_bulk(bytes) && !self.measures_from_start {
            return;
        }
        let lowest = |field| matches.iter().map(|it| it.lowest_limit(field)).min();
        let limit = |harm| lowest(extension::LOWEST_HARMS + harm as u32).unwrap_or(u64::MAX);
        let request = MeasureRequest {
            file: 0,
            started_ns: stream.started_ns.get(),
            origin: stream.origin.get(),
            bytes,
            pid: pid.into(),
            limits: Harm::ALL.map(limit),
        };
        if request.limits == [u64::MAX; Harm::ALL.len()] {
            return;
        }
        let monitor = self.monitor.get_or_insert_default();
        monitor.update(&request, len, resources);
        for harm in Harm::ALL {
            stream.update_level(harm, Some(monitor.measurement(harm)), bytes, len);
        }
    }

    pub fn is_near_harm(&self, bytes: u64, more: u64) -> bool {
        (self.monitor.as_ref()).is_some_and(|it| it.is_near_harm(bytes, more))
    }

    pub fn may_fill_memory(&self) -> bool {
        (self.monitor.as_ref()).is_some_and(|it| it.may_fill_memory())
    }

    /// The measurement behind a limit of this kind, or zeros.
    pub fn measurement(&self, kind: Kind) -> Measurement {
        let found = self.monitor.as_ref().zip(Harm::of(kind));
        found.map_or_else(Measurement::zeroed, |(monitor, harm)| {
            *monitor.measurement(harm)
        })
    }
}
