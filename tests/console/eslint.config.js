import js from '@eslint/js';

const markup = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe', 'createContextualFragment'];

export default [
  js.configs.recommended,
  {
    rules: {
      // TypeScript checks this, and knows the browser's globals.
      'no-undef': 'off',
      'eqeqeq': 'error',
      'max-len': ['error', { code: 120 }],
      'no-eval': 'error',
      'no-new-func': 'error',
      'no-restricted-properties': ['error', ...markup.map((property) => ({ property, message: 'Use text nodes.' }))],
      'no-var': 'error',
      'prefer-const': 'error',
    },
  },
];
