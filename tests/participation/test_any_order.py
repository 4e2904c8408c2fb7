"""Seeded random sequences of what people can do, held against a model that knows nothing of the server's ledger."""

from collections import Counter
from contextlib import suppress
from random import Random

from sqlalchemy import select

from fidopt.contracts.errors import Refusal
from fidopt.contracts.submissions import SubmissionRequest
from fidopt_server.accounts import verification
from fidopt_server.boards.building import board_under
from fidopt_server.challenges import members
from fidopt_server.challenges.queries import team_id_of
from fidopt_server.database.tables import Account, Challenge, Edition, Fault, Phase, Role, State, Submission, Team
from fidopt_server.submissions import flow
from fidopt_server.submissions.rescoring import rerun, rescore
from tests.participation.sites import unique
from tests.support.jobs import end_job, next_job, run_to_scoring, score_with

LIMIT = 2
PEOPLE = range(4)
SCORING = {"score": {"title": "Error", "path": "error", "order": "asc"}}


def step(**choices):
    """Marks a method as a move, with the values that each argument may take."""

    def mark(method):
        method.choices = choices
        return method

    return mark


def play(machine, seeds, steps):
    """Runs every `check_` method after each move. A failure's output lists the moves that led to it."""
    moves = [method for method in vars(machine).values() if hasattr(method, "choices")]
    checks = [method for name, method in vars(machine).items() if name.startswith("check_")]
    for seed in range(seeds):
        random, state = Random(seed), machine()
        for _ in range(steps):
            move = random.choice(moves)
            arguments = {name: random.choice(values) for name, values in move.choices.items()}
            print(seed, move.__name__, arguments)
            move(state, **arguments)
            for check in checks:
                check(state)


def attempt(site, action):
    """Whether the server did it."""
    with suppress(Refusal):
        with site.writing() as session:
            action(session)
        return True
    return False


def test_nobody_exceeds_a_quota_or_holds_two_best_ranks(local):
    site, done = local.site, Counter()
    people, organiser = [local.person() for _ in range(4)], local.person(admin=True).account
    uploads = [person.upload(local.phase()) for person in people]
    accounts = [person.account for person in people]

    class Competition:
        def __init__(self):
            rules = {"limit": LIMIT, "attempts": 1000}
            self.phase = local.phase(submission=rules, leaderboard={"show": "best"}, scoring=SCORING)
            self.teams = [{number} for number in range(4)]
            """For each person, the people in their team."""
            self.known = [set() for _ in range(4)]
            """For each person, every submission that a team of theirs has had."""
            self.senders = {}

        def share(self, team):
            together = set().union(*(self.known[each] for each in team))
            for each in team:
                self.teams[each], self.known[each] = set(team), set(together)

        def states(self):
            with site.reading() as session:
                return dict(
                    session.execute(select(Submission.id, Submission.state).filter_by(phase_id=self.phase.id)).all()
                )

        def used(self, known):
            states = self.states()
            # One that has a job may still be scored.
            return sum(states[each] is State.SCORED or bool(next_job(site, each)) for each in known)

        def pick(self, number, ids):
            return ids[number % len(ids)] if ids else None

        def waiting(self, number):
            return self.pick(number, [each for each in self.senders if next_job(site, each)])

        @step(person=PEOPLE, mate=PEOPLE)
        def join(self, person, mate):
            def found(session):
                members.create_team(session, accounts[mate], self.phase.challenge, unique("team"))

            def enter(session):
                team = session.get_one(Team, team_id_of(session, accounts[mate], self.phase.challenge_id))
                members.join_team(session, accounts[person], self.phase.challenge, team.invitation)

            attempt(site, found)
            if attempt(site, enter):
                self.share(self.teams[mate] | {person})
                done["join"] += bool(self.known[person])

        @step(person=PEOPLE, by_organiser=[False, True])
        def leave(self, person, by_organiser):
            with site.writing() as session:
                if by_organiser:
                    for role in (Role.REFUSED, Role.PARTICIPANT):
                        members.set_role(session, organiser, self.phase.challenge, accounts[person].name, role)
                else:
                    members.leave_team(session, accounts[person], self.phase.challenge)
            done["leave"] += len(self.teams[person]) > 1 and bool(self.known[person])
            self.share(self.teams[person] - {person})
            self.share({person})

        @step(person=PEOPLE, ending=["refunded", None])
        def submit(self, person, ending):
            def send(session):
                request = SubmissionRequest(name="entry", form="container", upload=uploads[person])
                phase = session.get_one(Phase, self.phase.id)
                self.senders[flow.receive_submission(session, phase, accounts[person], request).id] = person

            has_room = self.used(self.known[person]) < LIMIT
            assert attempt(site, send) == has_room
            done["submit" if has_room else "no slot"] += 1
            if has_room:
                self.known[person].add(sent := [*self.senders][-1])
                self.share(self.teams[person])
                if ending:
                    self.end(sent, None if ending == "scored" else Fault.ORGANISER)

        @step(number=range(10), fault=[None, None, *Fault])
        def finish(self, number, fault):
            if chosen := self.waiting(number):
                self.end(chosen, fault)

        def end(self, submission_id, fault):
            if fault is Fault.ORGANISER:
                run_to_scoring(site, submission_id)
            if fault:
                end_job(site, submission_id, fault=fault)
            else:
                score_with(site, submission_id, {"error": [*self.senders].index(submission_id) * 7 % 11})

        @step(person=PEOPLE)
        def submit_and_be_scored(self, person):
            self.submit(person, "scored")

        @step(number=range(10))
        def cancel(self, number):
            if chosen := self.waiting(number):
                done["cancel"] += attempt(site, lambda session: flow.cancel_submission(session, chosen))

        @step()
        def rescore(self):
            with site.writing() as session:
                done["rescore"] += rescore(session, session.get_one(Edition, self.phase.edition_id))

        @step(number=range(10))
        def run_again(self, number):
            states = self.states()
            if chosen := self.pick(number, [each for each in self.senders if states[each] is State.FAILED]):
                done["rerun"] += attempt(
                    site, lambda session: rerun(session, session.get(Submission, chosen), organiser)
                )

        def check_quotas_hold(self):
            assert all(self.used(known) <= LIMIT for known in {frozenset(each) for each in self.known})

        def check_ranks_are_single(self):
            with site.reading() as session:
                phase = session.get_one(Phase, self.phase.id)
                lines = board_under(session, phase, phase.edition).ranked
            assert len({self.senders[line.id] for line in lines}) == len({line.team for line in lines}) == len(lines)
            assert bool(lines) == (State.SCORED in self.states().values())

    play(Competition, seeds=10, steps=40)
    assert all(done[each] >= 3 for each in ("join", "leave", "submit", "no slot", "cancel", "rescore", "rerun")), done


def test_nobody_acts_on_an_account_without_its_owners_consent_or_beyond_their_challenge(local):
    site, done = local.site, Counter()
    admin = local.person(admin=True).account
    slugs = [local.phase(joining=joining).challenge.slug for joining in ("open", "approval")]
    sides, anyone = range(2), range(4)

    def challenge(session, side):
        return session.scalar(select(Challenge).filter_by(slug=slugs[side]))

    class Accounts:
        """The accounts 0 and 1 each begin as the organiser of one challenge."""

        def __init__(self):
            self.accounts = [local.person(verified=False).account for _ in range(4)]
            self.roles, self.joined, self.links, self.verifier = {}, set(), {}, {}
            self.held = {}
            """For each account that an organiser's link opened, the challenges that it was in then."""
            with site.writing() as session:
                for side in (0, 1):
                    members.set_role(session, admin, challenge(session, side), self.accounts[side].name, Role.ORGANISER)
                    self.roles[side, side] = Role.ORGANISER

        def sides_of(self, person, *roles):
            return {side for (who, side), role in self.roles.items() if who == person and role in (roles or Role)}

        def may_act(self, actor, person):
            agreed = any((person, side) in self.joined for side in self.sides_of(person, Role.PARTICIPANT))
            is_within = self.sides_of(person) <= self.sides_of(actor, Role.ORGANISER)
            return agreed and is_within and not self.sides_of(person, Role.ORGANISER)

        @step(person=range(2, 4), side=sides)
        def join(self, person, side):
            if attempt(
                site, lambda session: members.join_challenge(session, self.accounts[person], challenge(session, side))
            ):
                self.roles.setdefault((person, side), Role.APPLICANT if side else Role.PARTICIPANT)
                self.joined.add((person, side))

        @step(side=sides, person=anyone, role=[Role.PARTICIPANT] * 3 + [Role.REFUSED, Role.ORGANISER])
        def set_role(self, side, person, role):
            actor, name = self.accounts[side], self.accounts[person].name
            if person != side and attempt(
                site, lambda session: members.set_role(session, actor, challenge(session, side), name, role)
            ):
                self.roles[person, side] = role

        @step(actor=sides, person=[2, 3, 2, 3, 0, 1], use_it=[False, True])
        def issue_link(self, actor, person, use_it):
            def issue(session):
                path = verification.issue_reset_path(session, self.accounts[person], self.accounts[actor])
                self.links[person] = actor, path.partition("=")[2]

            assert attempt(site, issue) == self.may_act(actor, person)
            done["link" if self.may_act(actor, person) else "no link"] += 1
            if use_it:
                self.use_link(person)

        @step(person=range(2, 4))
        def use_link(self, person):
            if person in self.links:
                actor, secret = self.links[person]
                opened = attempt(site, lambda session: verification.reset_password(session, secret, "hash"))
                assert opened == self.may_act(actor, person)
                if opened:
                    del self.links[person]
                    self.held[person] = self.sides_of(person)
                    done["opened"] += 1

        @step(person=range(2, 4))
        def reset_by_admin(self, person):
            with site.writing() as session:
                path = verification.issue_reset_path(session, self.accounts[person], admin)
                verification.reset_password(session, path.partition("=")[2], "hash")
            self.links.pop(person, None)
            self.held.pop(person, None)

        @step(actor=sides, person=range(2, 4))
        def change_verification(self, actor, person):
            name, verified = self.accounts[person].name, person not in self.verifier
            allowed = verified or (self.verifier[person] == actor and self.may_act(actor, person))
            change = attempt(
                site, lambda session: verification.set_verified(session, self.accounts[actor], name, verified)
            )
            assert change == allowed
            if verified:
                self.verifier[person] = actor
            elif allowed:
                del self.verifier[person]

        def check_an_opened_account_reaches_no_further(self):
            with site.reading() as session:
                for person, reach in self.held.items():
                    assert self.sides_of(person) == reach and not self.sides_of(person, Role.ORGANISER)
                    account = session.get_one(Account, self.accounts[person].id)
                    for side in {0, 1} - reach:
                        assert members.why_not_admitted(session, account, challenge(session, side))

    play(Accounts, seeds=30, steps=20)
    assert all(done[each] >= 3 for each in ("link", "no link", "opened")), done
