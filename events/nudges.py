from jcs_common.nudges import Step

DELIVER = Step("jcs.deliver")  # For one webhook.
