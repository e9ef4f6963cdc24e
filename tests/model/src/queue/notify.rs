// SPDX-License-Identifier: GPL-2.0

//! The path from a CQE to an interrupt: CQ, EQ, MSI-X vector.

use super::cq::Cqe;
use super::eq::Eqe;
use crate::firmware::hwc::Hwc;
use crate::nic::Nic;

impl Nic {
    /// Writes a CQE, and sends the completion event if the CQ is armed for it.
    pub fn post_cqe(&mut self, cq_id: u32, cqe: Cqe) {
        if let Some(cq) = self.objects.cqs.get_mut(&cq_id) {
            cq.push(&self.memory, cqe, None);
            self.notify_if_armed(cq_id);
        }
    }

    /// Sends a CQ's completion event if the CQE that the CQ is armed for has been written.
    pub fn notify_if_armed(&mut self, cq_id: u32) {
        if self
            .objects
            .cqs
            .get_mut(&cq_id)
            .is_some_and(|cq| cq.take_event())
        {
            self.send_completion_event(cq_id);
        }
    }

    /// Sends a CQ's completion event, whether or not the CQ is armed.
    pub fn send_completion_event(&mut self, cq_id: u32) {
        let Some(cq) = self.objects.cqs.get_mut(&cq_id) else {
            return;
        };
        let eqe = if cq.throttled_events > 0 {
            Eqe::new(Eqe::THROTTLE, 0)
        } else {
            Eqe::new(Eqe::COMPLETION, cq_id)
        };
        cq.throttled_events = cq.throttled_events.saturating_sub(1);
        cq.events += 1;
        let eq_id = cq.eq_id;
        self.post_eqes(eq_id, &[eqe]);
    }

    /// Adds EQEs to an EQ, and raises its interrupt if it is armed and not empty.
    pub fn post_eqes(&mut self, eq_id: u32, eqes: &[Eqe]) {
        let eqes: Vec<Eqe> = if eq_id == Hwc::EQ_ID {
            eqes.to_vec()
        } else {
            eqes.iter()
                .flat_map(|&eqe| self.apply_eqe_quirks(eqe))
                .collect()
        };
        if let Some(eq) = self.objects.eqs.get_mut(&eq_id) {
            eq.backlog.extend(eqes);
            if eq.write_backlog(&self.memory) {
                self.msix.raise(eq.vector);
            }
        }
    }

    /// Destroys a CQ, and drops its completion events that are still waiting for room in the EQ.
    pub fn remove_cq(&mut self, cq_id: u32) {
        if let Some(eq) = self
            .objects
            .cqs
            .remove(&cq_id)
            .and_then(|cq| self.objects.eqs.get_mut(&cq.eq_id))
        {
            eq.backlog.retain(|eqe| !eqe.is_completion_of(cq_id));
        }
    }
}
