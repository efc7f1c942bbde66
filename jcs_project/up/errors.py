from jcs_common.errors import Refusal


class CannotStart(Refusal):
    status = 500
