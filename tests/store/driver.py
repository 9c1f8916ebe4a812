"""Makes a child's and a supervisor's calls by hand, one at a time."""

from conqueue.lib import codec
from conqueue.lib.outcomes import Outcome, Report, describe_error
from conqueue.store.redis import claiming, layout, upkeep
from conqueue.store.redis.connection.link import Link, raise_first
from conqueue.store.redis.upkeep import Release

ERROR = describe_error("ValueError", "it broke")
DEATH = describe_error("ProcessDied", "killed")
TTL_MS = 60_000


class Driver:
    def __init__(self, app, lease, queues=("jobs",)):
        self.link = Link(app._backend.store.topology)
        self.lease = lease
        self.queues = queues
        self._limits = {}
        self.worker = lease.rpartition(".")[0]
        self.call = self.answered = 0
        self.upkeep()

    def redis(self, *words):
        return self.link.command(0, *words)

    def upkeep(self, **inputs):
        usual = {"worker": self.worker, "about": "", "leases": [self.lease], "lease_ms": 60_000}
        usual |= {"names": self.queues, "burst": True, "takes": "all"}
        (found,) = raise_first([*upkeep.run(self.link, {0: usual | inputs}).values()])
        return self.upkeep(**inputs | {"declare": self.declaration()}) if found.unknown else found

    def declaration(self, **facts):
        usual = {"queues": self.queues, "limits": self._limits, "age_ms": 0, "ttl_ms": TTL_MS}
        return usual | {"queue_ttls": {}, "handler_ttls": {}, "function_ttls": {}} | facts

    def limit(self, age_ms=0, **limits):
        """Record limits for the queue "jobs", as a worker that has just started would."""
        self._limits = {"jobs": codec.dump(limits).decode()} if limits else {}
        self.redis("ZREM", "conqueue#leases", self.worker)
        return self.upkeep(declare=self.declaration(age_ms=age_ms))

    def permit(self, wanted=0, running=0, used=0):
        counts = {"wanted": wanted, "running": running, "used": used}
        return claiming.permit(self.link, "jobs", lease=self.lease, **counts)[0]

    def exchange(self, *reports, count=0, repeat=False, heard=True, **inputs):
        self.call += not repeat
        wants = [(queue, count) for queue in self.queues if count]
        usual = {"answered": self.answered, "holding": {}, "wants": wants, "slept_on": ()}
        usual |= {"serial": True, "quick": True, "takes": "all", "crowd": 1}
        answer = claiming.exchange(self.link, 0, self.lease, self.call, reports, **usual | inputs)
        if heard and answer.word not in ("repeated", "unleased", "full"):
            self.answered = self.call
        return answer

    def claim(self, count=1, **inputs):
        while (answer := self.exchange(count=count, **inputs)).word == "again":
            pass
        return answer.batch

    def settle(self, batch, verb, ms=0, body=ERROR, only=slice(None)):
        outcomes = [Outcome(entry, verb, ms, body) for entry in batch.entries[only]]
        self.exchange(Report(0, batch.claim, TTL_MS, [], outcomes))

    def succeed(self, batch, result=None, only=slice(None), ttl_ms=TTL_MS):
        self.exchange(successes(batch, result, only, ttl_ms))

    def settle_as_supervisor(self, report):
        report.lease = self.lease
        raise_first(self.link.run_many([upkeep.settling(0, [report], [])]))

    def release(self, death=None, lease=None):
        release = Release(lease or self.lease, death and death.decode())
        raise_first(self.link.run_many([upkeep.settling(0, [], [release])]))

    def reap(self, dead):
        """Run upkeep as if the other's lease had run out, long after any outage."""
        self.upkeep()
        self.redis("DEL", f"conqueue#death:{dead.worker}")
        self.redis("ZADD", "conqueue#leases", 1, dead.lease)
        self.redis("HSET", "conqueue#meta", "quiet_until", 0)
        self.upkeep()

    def leftovers(self):
        """Keys, apart from the few that stay for good and those that expire by themselves."""
        lasting = ("#meta", "#queues", "#queue:", "#limited", "#functions", "#totals:", "#history:")
        names = [
            name.decode() for name in self.redis("KEYS", "*") if self.redis("PTTL", name) == -1
        ]
        return sorted(name for name in names if not any(part in name for part in lasting))

    def leave(self):
        self.release()
        self.release(lease=self.worker)


def successes(batch, result=None, only=slice(None), ttl_ms=TTL_MS):
    """What a child reports: lines for plain tasks, and outcomes for the others."""
    report, body = Report(0, batch.claim, ttl_ms), codec.dump(result)
    for index in range(len(batch.entries))[only]:
        if index in batch.details:
            report.outcomes.append(Outcome(batch.entries[index], "succeed", ttl_ms, body))
        else:
            report.results.append(
                b"%b%.13b%b\n" % (batch.entries[index], batch.records[index], body)
            )
    return report


def payloads(batch):
    offset = layout.payload_offset(batch.queue)
    return [codec.decode(record[offset:]) for record in batch.records]
