//! What a contender, and everything around it, used during a sample.

use std::time::Duration;

use anyhow::Result;

use super::{Lab, Proxy};
use crate::report::{Metric, Sample};
use crate::usage;

pub struct Meter<'a> {
    contender: Vec<u32>,
    /// Each CPU metric, whose time it is, and their time at the start.
    clocks: Vec<(Metric, Vec<u32>, Duration)>,
    own: Duration,
    machine: (Duration, Duration),
    /// With what it had counted at the start.
    proxy: Option<(&'a Proxy, (u64, u64))>,
}

impl<'a> Meter<'a> {
    pub fn start(lab: &'a Lab, contender: &[u32]) -> Result<Self> {
        let (kafka, postgres) = lab.service_pids()?;
        usage::reset_peak_memory(contender)?;
        let clock = |(metric, pids): (_, Vec<u32>)| Ok((metric, pids.clone(), usage::cpu(&pids)?));
        let clocks = [
            (Metric::Cpu, contender.to_vec()),
            (Metric::KafkaCpu, kafka),
            (Metric::PostgresCpu, vec![postgres]),
        ];
        let clocks = clocks.into_iter().map(clock).collect::<Result<_>>()?;
        Ok(Self {
            contender: contender.to_vec(),
            clocks,
            own: usage::own_cpu()?,
            machine: usage::machine_cpu()?,
            proxy: lab.proxy.as_ref().map(|proxy| (proxy, proxy.writes())),
        })
    }

    pub fn stop(self, events: u64, elapsed: Duration) -> Result<Sample> {
        let per_event = |time: Duration| time.as_secs_f64() * 1e6 / events as f64;
        let mut sample = Sample::default();
        sample.set(Metric::Rate, events as f64 / elapsed.as_secs_f64());
        if let Some((proxy, before)) = self.proxy
            && let (requests, bytes) = proxy.writes()
            && requests > before.0
        {
            sample.set(Metric::KafkaWrites, 1e3 * (requests - before.0) as f64 / events as f64);
            sample.set(Metric::KafkaBytes, (bytes - before.1) as f64 / events as f64);
        }
        let (busy, total) = usage::machine_cpu()?;
        let mut accounted = usage::own_cpu()? - self.own;
        sample.set(Metric::HarnessCpu, per_event(accounted));
        for (metric, pids, before) in self.clocks {
            let used = usage::cpu(&pids)?.saturating_sub(before);
            sample.set(metric, per_event(used));
            accounted += used;
        }
        let noise = busy.saturating_sub(self.machine.0 + accounted);
        let share = noise.div_duration_f64(total.saturating_sub(self.machine.1).max(elapsed));
        sample.set(Metric::Noise, 100.0 * share);
        sample.set(Metric::Memory, usage::peak_memory_mib(&self.contender)?);
        Ok(sample)
    }
}
