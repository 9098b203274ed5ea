from agents.tokens import count_tokens


def test_plain_words_cost_a_token_each():
    assert count_tokens("the pod is not ready") == 5


def test_digits_and_other_scripts_cost_a_token_a_character():
    assert count_tokens("10.0.0.12") == 9
    assert count_tokens("连接失败") == 4
