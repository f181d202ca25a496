"""Holds tests that run on both a real component and its stand-in, so that the two cannot drift apart unnoticed."""

import pytest

pytest.register_assert_rewrite("tests.contract.worker_contract")
