//! A pipeline that works in parallel and delivers in order, in bounded memory.

use std::{
    collections::VecDeque,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

use super::{Job, TICK, lock};
use crate::error::Result;

/// No third task starts while this much memory is under way.
const MEMORY_UNDER_WAY: usize = 96 << 20;
const MAX_TASKS_IN_FLIGHT: usize = 32;

struct Queue<U> {
    /// The memory of each task under way, oldest first, and its result once there is one.
    slots: VecDeque<(usize, Option<U>)>,
    delivered: usize,
    exhausted: bool,
}

struct Pipeline<N, U> {
    next: Mutex<N>,
    queue: Mutex<Queue<U>>,
    changed: Condvar,
    depth: usize,
}

impl<T, U, N: FnMut() -> Result<Option<(T, usize)>>> Pipeline<N, U> {
    fn has_room(&self, queue: &Queue<U>) -> bool {
        !queue.exhausted
            && queue.slots.len() < self.depth
            && (queue.slots.len() < 2 || queue.slots.iter().map(|slot| slot.0).sum::<usize>() < MEMORY_UNDER_WAY)
    }

    /// Waits for a change, but not so long that a failure elsewhere goes unseen.
    fn wait(&self, queue: MutexGuard<'_, Queue<U>>) {
        drop(self.changed.wait_timeout(queue, TICK).unwrap_or_else(PoisonError::into_inner));
    }

    fn run_one(&self, mut next: MutexGuard<'_, N>, work: impl Fn(T) -> Result<U>) -> Result<()> {
        if !self.has_room(&lock(&self.queue)) {
            return Ok(());
        }
        let task = next()?;
        let mut queue = lock(&self.queue);
        let number = queue.delivered + queue.slots.len();
        match task {
            Some((_, memory)) => queue.slots.push_back((memory, None)),
            None => queue.exhausted = true,
        }
        drop((next, queue));
        if let Some((task, _)) = task {
            let result = work(task)?;
            let mut queue = lock(&self.queue);
            let slot = number - queue.delivered;
            queue.slots[slot].1 = Some(result);
        }
        self.changed.notify_all();
        Ok(())
    }
}

impl Job {
    /// Takes tasks, each with the memory that it needs, from `next` one at a time, runs `work` on them in parallel,
    /// and hands the results to `deliver` in order, on this thread. All of it costs about as much as copying `cost`
    /// bytes.
    pub(crate) fn ordered<T, U: Send>(
        &self,
        cost: u64,
        mut next: impl FnMut() -> Result<Option<(T, usize)>> + Send,
        work: impl Fn(T) -> Result<U> + Sync,
        mut deliver: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let threads = self.threads_for(cost).min(MAX_TASKS_IN_FLIGHT);
        if threads == 1 {
            while let Some((task, _)) = next()? {
                deliver(work(task)?)?;
            }
            return Ok(());
        }
        let pipeline = Pipeline {
            next: Mutex::new(next),
            queue: Mutex::new(Queue { slots: VecDeque::new(), delivered: 0, exhausted: false }),
            changed: Condvar::new(),
            depth: (4 * threads).min(MAX_TASKS_IN_FLIGHT),
        };
        let help = || loop {
            self.status()?;
            let queue = lock(&pipeline.queue);
            if queue.exhausted {
                return Ok(());
            } else if pipeline.has_room(&queue) {
                drop(queue);
                pipeline.run_one(lock(&pipeline.next), &work)?;
            } else {
                pipeline.wait(queue);
            }
        };
        let lead = || loop {
            self.advance(0)?;
            let mut queue = lock(&pipeline.queue);
            if let Some(result) = queue.slots.front_mut().and_then(|slot| slot.1.take()) {
                drop(queue);
                deliver(result)?;
                let mut queue = lock(&pipeline.queue);
                queue.slots.pop_front();
                queue.delivered += 1;
                // Waking helpers for every slot would cost more than a small task does.
                if queue.slots.len() <= pipeline.depth / 2 {
                    pipeline.changed.notify_all();
                }
            } else if queue.exhausted && queue.slots.is_empty() {
                return Ok(());
            } else if let (true, Ok(next)) = (pipeline.has_room(&queue), pipeline.next.try_lock()) {
                drop(queue);
                pipeline.run_one(next, &work)?;
            } else {
                pipeline.wait(queue);
            }
        };
        self.with_helpers(threads - 1, help, lead)
    }
}
