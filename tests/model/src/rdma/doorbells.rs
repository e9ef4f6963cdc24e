// SPDX-License-Identifier: GPL-2.0

//! The doorbells of a QP's work queues.

use std::time::Duration;

use super::{kernel_format, Psn, Role, State, READ_QUEUE};
use crate::doorbell::Doorbell;
use crate::fabric::Work;
use crate::nic::Nic;
use crate::queue::{Owner, Side};
use crate::timer::Timer;

impl Nic {
    /// Takes a send or receive doorbell for a queue of a QP.
    pub fn ring_qp(&mut self, number: u32, side: Side, doorbell: Doorbell) -> Result<(), String> {
        let qp = self.qp(number);
        let (kind, state, is_kernel_rc) = (qp.kind, qp.state, qp.layout.is_kernel);
        let role = [Role::Send, Role::Mmq, Role::Read, Role::Recv]
            .into_iter()
            .find(|&role| qp.queue(role) == Some((side, doorbell.id())))
            .ok_or("only the requester's send queue and an RC QP's MMQ take WQEs")?;
        if kind.is_datagram() && doorbell.count() != 0 {
            return Err("the count must be 0 for UD".into());
        }
        let wq = self.objects.wq(side, doorbell.id());
        if state == State::Err {
            wq.skip_to(doorbell.argument());
            return Ok(());
        }
        let start = wq.advance(doorbell.argument())?;
        match side {
            Side::Send => self.work.push_back(Work::Run(number)),
            Side::Recv if kind.is_datagram() => self.trace_posted(number, role, start),
            Side::Recv => self.work.push_back(Work::WakeWaiters),
        }
        if !is_kernel_rc {
            return Ok(());
        }
        self.trace_posted(number, role, start);
        match role {
            Role::Send => self.delay(number, role, self.config.send_delay_ms),
            Role::Mmq => self.delay(number, role, self.config.mmq_delay_ms),
            Role::Read if doorbell.count() != 0 => {
                return Err("the count must be 0 for the buffers of READs".into())
            }
            Role::Read => {}
            Role::Recv => {
                let added = self.objects.wqs[&(side, number)].pending_from(&self.memory, start);
                kernel_format::check_receives(added, doorbell.count())?;
            }
        }
        Ok(())
    }

    fn delay(&mut self, number: u32, role: Role, ms: u32) {
        if ms > 0 && !std::mem::replace(&mut self.qp(number).half(role).is_delayed, true) {
            self.timers
                .after(Duration::from_millis(ms.into()), Timer::Start(number, role));
        }
    }

    /// Lets a queue start, if its QP still exists.
    pub fn end_delay(&mut self, number: u32, role: Role) {
        if let Some(qp) = self.objects.qps.get_mut(&number) {
            qp.half(role).is_delayed = false;
            self.work.push_back(Work::Run(number));
        }
    }

    /// Takes the doorbell that asks for a CQE once a PSN is acknowledged.
    pub fn arm_psn(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let wq = self.objects.wqs.get_mut(&(Side::Recv, doorbell.id()));
        let number = doorbell.id().wrapping_sub(READ_QUEUE);
        let wq = wq
            .filter(|wq| wq.owner == Owner::Qp(number))
            .ok_or("that is no requester's receive queue")?;
        wq.bell.ring(doorbell.page, doorbell.value)?;
        if doorbell.count() != 1 {
            return Err("the count must be 1".into());
        }
        let (qp, psn) = (self.qp(number), Psn::new(doorbell.argument()));
        if qp.layout.is_kernel && psn.0 != doorbell.argument() {
            return Err("the PSN has more than 24 bits".into());
        }
        qp.requester.acks.armed_at = Some(psn);
        self.report_acknowledged(number);
        Ok(())
    }
}
