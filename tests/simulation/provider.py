"""A provider that answers, fails or goes silent, and keeps its own record of what it billed."""

import json

from redraft.ledger.operations import Settle


class Provider:
    def __init__(self, chance):
        self._chance = chance
        self.keeps_to_holds = chance.random() < 0.75
        self.billed = {}
        self.late = []
        """The true endings of calls whose callers gave up on them."""

    def dispatch(self, ask, hold):
        """The settlement that the caller will come to."""
        chance, about = self._chance, {"call": ask.call, "run": ask.lease.run}
        reply = {"reply": json.dumps(ask.key), "usable": True}
        state = chance.choices(["settled", "released", "cached"], [16, 3, 1])[0]
        if state == "settled":
            nanousd, tokens = (chance.choice([part, chance.randint(0, part)]) for part in hold)
            if not self.keeps_to_holds and chance.random() < 0.12:
                nanousd, tokens = (2 * hold[0], tokens) if hold[0] and chance.random() < 0.5 else (nanousd, 2 * hold[1])
            self.billed[ask.call] = (nanousd, tokens)
            ending = Settle(**about, **reply, state=state, nanousd=nanousd, tokens=tokens)
        else:
            # The figures must not count: nothing was paid for.
            ending = Settle(**about, **(reply if state == "cached" else {}), state=state, nanousd=5, tokens=5)
        if chance.random() < 0.15:
            self.late.append(ending)
            return Settle(**about, state="uncertain")
        return ending

    def invoice(self, call, run):
        nanousd, _ = self.billed.get(call, (0, 0))
        return Settle(call=call, run=run, state="reconciled", nanousd=nanousd)
