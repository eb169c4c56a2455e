//! Measures a stream while its reader waits, so no read is judged by a stale gauge.

use bytemuck::Zeroable;
use guard_common::{
    limits::{
        budget::OpenFile,
        stream::{Gauge, Harm, Notice},
        verdict::Kind,
    },
    matcher::table::annex,
};
use guard_harm::{Resources, Watch};
use guard_linux::host::monotonic_ns;

use super::run::Interest;

#[derive(Default)]
pub struct Harms {
    /// Most open files never become a stream, and so stay small.
    watch: Option<Box<Watch>>,
    /// Its first MiB is measured too.
    pub is_urgent: bool,
}

impl Harms {
    /// Sets the stream's levels for a read of `request` bytes by `process`.
    pub fn follow(
        &mut self,
        open: &OpenFile,
        process: u32,
        request: u64,
        interests: &[Interest],
        resources: &Resources,
    ) {
        open.follow_stream(monotonic_ns());
        let (stream, bytes) = (&open.stream, open.bytes.get());
        if !stream.is_bulk(bytes) && !self.is_urgent {
            return;
        }
        let lowest = |harm| {
            interests
                .iter()
                .map(|it| it.lowest(annex::LOWEST_HARMS + harm as u32))
                .min()
        };
        let notice = Notice {
            file: 0,
            started_ns: stream.started_ns.get(),
            origin: stream.origin.get(),
            bytes,
            pid: process.into(),
            limits: Harm::ALL.map(|harm| lowest(harm).unwrap_or(u64::MAX)),
        };
        if notice.limits == [u64::MAX; Harm::ALL.len()] {
            return;
        }
        let watch = self.watch.get_or_insert_default();
        watch.update(&notice, request, resources);
        for harm in Harm::ALL {
            stream.consult(harm, Some(watch.gauge(harm)), bytes, request);
        }
    }

    pub fn are_near(&self, bytes: u64, coming: u64) -> bool {
        (self.watch.as_ref()).is_some_and(|watch| watch.is_near_harm(bytes, coming))
    }

    /// The measurement behind a limit of this kind, or zeros.
    pub fn gauge(&self, kind: Kind) -> Gauge {
        let found = self.watch.as_ref().zip(Harm::of(kind));
        found.map_or_else(Gauge::zeroed, |(watch, harm)| *watch.gauge(harm))
    }
}
