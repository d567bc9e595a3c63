//! How the consumer's threads tell each other to stop.

use std::time::Duration;

use tokio::sync::watch;

use crate::failure::Failure;

/// How long work may go on after an interrupt.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Working,
    /// The tables are too new for this consumer. It leaves partitions and jobs to the others.
    StandingAside,
    /// Finish the batches in hand.
    Stopping,
    /// Leave the group.
    Leaving,
}

/// Its clones all speak of the same consumer.
#[derive(Clone)]
pub struct Signals {
    phase: watch::Sender<Phase>,
    interrupts: watch::Sender<()>,
}

impl Signals {
    pub fn new() -> Self {
        Self { phase: watch::Sender::new(Phase::Working), interrupts: watch::Sender::new(()) }
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn is_stopping(&self) -> bool {
        self.phase() >= Phase::Stopping
    }

    /// A stop is never taken back.
    pub fn enter(&self, next: Phase) {
        self.phase.send_modify(|phase| {
            *phase = if *phase >= Phase::Stopping { next.max(*phase) } else { next }
        });
    }

    /// Ends the running pipeline, so that the next starts from both offsets read afresh.
    pub fn interrupt(&self) {
        self.interrupts.send_replace(());
    }

    /// Fires at the next call of `interrupt`.
    pub fn next_interrupt(&self) -> Interrupt {
        Interrupt(self.interrupts.subscribe())
    }
}

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<()>);

impl Interrupt {
    pub fn has_fired(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.has_fired() { Err(Failure::Interrupted) } else { Ok(()) }
    }

    pub async fn fired(&self) {
        let _ = self.0.clone().changed().await;
    }

    /// Runs `work`, which gets a moment to finish after an interrupt.
    pub async fn allowing<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let grace = async {
            self.fired().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            result = work => result,
            () = grace => Err(Failure::Interrupted),
        }
    }
}
